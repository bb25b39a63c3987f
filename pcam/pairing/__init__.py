"""Pairs of a source and a target image that probably show the same class."""
