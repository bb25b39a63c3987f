"""Undoing the guard that keeps a spreadsheet from running a label as a formula."""

import re

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def plain_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell
