"""Judging models, with target labels and without. All but `wording` give numbers."""
