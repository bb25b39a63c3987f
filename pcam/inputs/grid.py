"""A table's cells as text, whichever kind of file they came from: its limits and its header."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from pcam.errors import UserError
from pcam.inputs.columns import Columns
from pcam.inputs.filetypes import has_image_suffix
from pcam.inputs.names import words

MAX_BYTES = 200_000_000
MAX_ROWS = 2_000_000
MAX_CELLS = 30_000_000

SAMPLE = 200
"""The rows that a table's form is judged by."""
LIST_SEPARATOR = "\x1f"
"""Joins the values of a cell that holds a list."""

Record = tuple[int, list[str]]  # the number of its line or row, and its cells
_MOST_TITLES = 20


@dataclass(frozen=True)
class Grid:
    records: list[Record]
    header: list[str] | None = None
    """None where it is yet to be looked for among the records."""
    unit: str = "line"
    """What the records' numbers count."""
    packed: Mapping[str, list[str]] = field(default_factory=dict)
    """For each column of images' bytes, the file name that each record gives its image."""


def check_size(path: Path, *, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    limits = (size, MAX_BYTES, "bytes"), (rows, MAX_ROWS, "rows"), (cells, MAX_CELLS, "cells")
    for found, limit, unit in limits:
        if found > limit:
            raise UserError(
                f"{path} is above the limit of {limit:,} {unit} for a list or table. Keep only "
                "its paths and labels, or a part of its rows."
            )


def filled_records(path: Path, rows: Iterable[Record]) -> list[Record]:
    """Those that are not empty. Reading stops at the limits."""
    records, cells = [], 0
    for record in rows:
        cells += len(record[1])
        if any(record[1]):
            records.append(record)
        if cells > MAX_CELLS or len(records) > MAX_ROWS:
            check_size(path, rows=len(records), cells=cells)
    return records


def cell_text(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list):
        return LIST_SEPARATOR.join(map(cell_text, value))
    return "" if value is None or value != value else str(value)


def names_columns(cells: Sequence[str], columns: Columns) -> bool:
    # Spreadsheets pad a title with empty cells; pandas leaves only a header's first one empty.
    return any(cells[1:]) and any(map(columns.knows, cells))


def first_image_row(records: Sequence[Record]) -> int | None:
    rows = enumerate(records[:SAMPLE])
    return next((at for at, (_, cells) in rows if any(map(has_image_suffix, cells))), None)


def find_header(
    records: Sequence[Record], columns: Columns, is_image: Callable[[str], bool]
) -> int | None:
    """Its place among the records. `is_image` says whether a cell is the id of a file."""
    rows, first_image = [cells for _, cells in records[:SAMPLE]], first_image_row(records)
    if first_image is None:
        return _above_ids(rows, columns, is_image)
    above = rows[:first_image]
    if named := [at for at, cells in enumerate(above) if names_columns(cells, columns)]:
        # A title may name a column too, but hardly as many as the header does.
        return max(reversed(named), key=lambda at: sum(map(columns.knows, rows[at])))
    if not above or above[-1][0].startswith("#"):
        return None
    return first_image - 1 if _filled(above[-1][1:]) >= _filled(rows[first_image][1:]) else None


def _above_ids(
    rows: Sequence[list[str]], columns: Columns, is_image: Callable[[str], bool]
) -> int | None:
    """No extension marks where the data starts, so the disk must."""
    start = rows[:_MOST_TITLES]
    above = list(takewhile(lambda cells: not any(map(is_image, filter(None, cells))), start))
    if named := [at for at, cells in enumerate(above) if names_columns(cells, columns)]:
        return max(named, key=lambda at: sum(map(columns.knows, rows[at])))
    widest = max((_filled(cells[1:]) for cells in start), default=0)
    full = [at for at, cells in enumerate(above) if _filled(cells[1:]) == widest]
    of_ids = [at for at in full if any("id" in words(cell) for cell in rows[at])]
    at = next(iter(of_ids or full), None)
    # A row whose file is missing shares its label with others, and a header shares nothing.
    others = {cell for cells in rows if at is not None and cells != rows[at] for cell in cells}
    return None if at is None or others & set(filter(None, rows[at])) else at


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))
