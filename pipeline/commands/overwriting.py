"""The one guard of every command that writes a file: it replaces only what it wrote itself."""

import csv
from collections.abc import Callable
from pathlib import Path

from pcam.errors import UserError


def refuse_to_overwrite(path: Path, option: str, is_own: Callable[[Path], bool]) -> None:
    """`is_own` says whether a file is the command's earlier output, with nothing added to it."""
    if path.is_dir():
        raise UserError(f"{option} cannot be {path}, which is a folder. Name a file.")
    # A pipe or a device such as /dev/stdout has nothing to lose.
    if not path.is_file() or not path.stat().st_size:
        return
    try:
        if is_own(path):
            return
    except (csv.Error, OSError, UserError, ValueError):
        pass
    raise UserError(
        f"{path} holds labels or other content that this command did not write, and would be "
        f"overwritten. So {option} cannot be that: give another name, or remove the file."
    )
