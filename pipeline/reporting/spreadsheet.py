"""CSV cells that a spreadsheet will not run as formulas."""

import re

from pcam.catalog.cells import FORMULA

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def text_cell(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def path_cell(path: str) -> str:
    """With `./`, the cell still names the file."""
    return f"./{path}" if FORMULA.match(path) else path
