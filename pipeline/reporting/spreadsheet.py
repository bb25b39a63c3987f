"""CSV cells that a spreadsheet will not run as formulas."""

import re

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def text_cell(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def path_cell(path: str) -> str:
    """With `./`, the cell still names the file."""
    return f"./{path}" if _FORMULA.match(path) else path
