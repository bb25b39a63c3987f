"""The target's pseudo-labels: their record, the labellers' parts, and whom to ask for more."""
