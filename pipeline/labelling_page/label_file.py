"""The CSV file `path,label,guess`, whose labels the user fills in."""

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path

from pcam.files import replacing
from pcam.inputs.lists import read_lines
from pcam.inputs.spreadsheet_cells import path_cell, text_cell

from .questions import Question

HEADER = ["path", "label", "guess"]


def label_file_text(path: Path, questions: Iterable[Question]) -> str:
    folder, text = path.parent.resolve(), io.StringIO()
    rows = ([_from(folder, q.path), text_cell(q.label), text_cell(q.guess)] for q in questions)
    csv.writer(text, lineterminator="\n").writerows([HEADER, *rows])
    return text.getvalue()


def write_label_file(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", "backslashreplace", newline="")


def is_unfilled(path: Path) -> bool:
    """Whether it is a file of this kind without any label."""
    header, *rows = [row for row in csv.reader(read_lines(path)) if row] or [HEADER]
    return header == HEADER and not any(cell.strip() for row in rows for cell in row[1:2] + row[3:])


def _from(folder: Path, image: Path) -> str:
    path = Path(os.path.relpath(image, folder)).as_posix()
    # A reader would strip a leading space, and take `~/` for the home folder.
    return f"./{path}" if path[0].isspace() or path[0] == "~" else path_cell(path)
