"""Frozen encoders, the evidence of class names, and their fusion into one classifier."""
