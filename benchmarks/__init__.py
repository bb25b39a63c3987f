"""Measurements, which are kept out of the tests."""
