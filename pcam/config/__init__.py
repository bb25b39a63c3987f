"""The settings of an experiment, and ready-made ones."""
