"""Judging a model, with target labels and without. NumPy alone."""
