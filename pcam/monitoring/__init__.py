"""Checks of a finished model, which need only its folder and some images."""
