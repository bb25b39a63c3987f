"""Asking the user for labels: a CSV file to fill in, and a page that fills it in."""
