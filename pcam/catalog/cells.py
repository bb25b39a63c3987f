"""Undoing the guard that keeps a spreadsheet from running a label as a formula."""

import re

_GUARDED = re.compile(r"'(\s*[=+\-@]|[\t\r])")


def plain_text(cell: str) -> str:
    return cell[1:] if _GUARDED.match(cell) else cell
