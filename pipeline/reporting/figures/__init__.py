"""Charts and galleries that show what a model does. They need no model, only its records."""
