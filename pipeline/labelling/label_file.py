"""The CSV file `path,label,guess`, whose labels the user fills in."""

import csv
import os
from collections.abc import Iterable
from pathlib import Path

from pcam.catalog.lists import read_lines
from pcam.errors import UserError
from pcam.files import replacing

from ..reporting.spreadsheet import path_cell, text_cell
from .questions import Question

HEADER = ["path", "label", "guess"]


def write_label_file(path: Path, questions: Iterable[Question]) -> None:
    folder = path.parent.resolve()
    rows = ([_from(folder, each.path), "", text_cell(each.guess)] for each in questions)
    with (
        replacing(path) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        csv.writer(file, lineterminator="\n").writerows([HEADER, *rows])


def refuse_to_lose_labels(path: Path) -> None:
    """Only an empty file, or one of this kind without any label, may be replaced."""
    if not path.exists():
        return
    try:
        header, *rows = [row for row in csv.reader(read_lines(path)) if row] or [HEADER]
    except (UserError, csv.Error, IsADirectoryError):
        header, rows = [], []
    if header != HEADER:
        raise UserError(f"{path} exists, and would be overwritten. Give --out another name.")
    if any(cell.strip() for row in rows for cell in row[1:2] + row[3:]):
        raise UserError(f"{path} holds labels, which would be lost. Give --out another name.")


def _from(folder: Path, image: Path) -> str:
    path = Path(os.path.relpath(image, folder)).as_posix()
    # A reader would strip a leading space, and take `~/` for the home folder.
    return f"./{path}" if path[0].isspace() or path[0] == "~" else path_cell(path)
