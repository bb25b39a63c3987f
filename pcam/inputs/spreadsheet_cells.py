"""The guard that keeps a spreadsheet from running a cell as a formula, and undoing it."""

import re

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def plain_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def text_cell(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def path_cell(path: str) -> str:
    """With `./`, the cell still names the file."""
    return f"./{path}" if FORMULA.match(path) else path
