"""Guesses at the target's labels, from its features and a classifier's probabilities."""
