"""The answer for an image of no source class."""

UNKNOWN = "(unknown)"


def means_unknown(label: str) -> bool:
    """For a label that is no class: people type it without the brackets too."""
    return label.strip("() ").casefold() == "unknown"
