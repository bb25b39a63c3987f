"""Spreadsheets in Excel's format."""

import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from pcam.errors import UserError, quoted
from pcam.inputs.columns import Columns
from pcam.inputs.grid import (
    SAMPLE,
    Grid,
    Record,
    cell_text,
    check_size,
    filled_records,
    first_image_row,
    names_columns,
)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def read_workbook(path: Path, columns: Columns) -> Grid:
    """Not through pandas, which reads `#REF!` as empty, and pads a sheet to its furthest cell."""
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise UserError(f"Reading {path} needs a package. Run `pip install openpyxl`.") from None
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            parts = zipfile.ZipFile(file).infolist()
            check_size(path, size=sum(p.file_size for p in parts if p.filename.endswith(".xml")))
            with closing(load_workbook(file, read_only=True, data_only=True)) as book:
                sheet = _sheet_of_images(path, book.worksheets, columns)
                return Grid(filled_records(path, _rows(sheet)), unit="row")
        except (UserError, MemoryError):
            raise
        except Exception as error:  # damage shows as many kinds of exception
            raise UserError(
                f"{path} is not a readable Excel file. Save it again, without a password, or "
                'as "CSV UTF-8".'
            ) from error


def _sheet_of_images(path: Path, sheets: Iterable[Any], columns: Columns) -> Any:
    starts = {
        sheet: filled_records(path, islice(_rows(sheet), SAMPLE))
        for sheet in sheets
        if sheet.sheet_state == "visible"
    }
    headed = [s for s, rows in starts.items() if any(names_columns(c, columns) for _, c in rows)]
    with_images = [sheet for sheet, rows in starts.items() if first_image_row(rows) is not None]
    fitting = [s for s in headed if s in with_images] or with_images or headed
    if len(fitting) > 1:
        raise UserError(
            f"Several sheets of {path} list images: {quoted([s.title for s in fitting])}. Hide "
            "the others, or save one as a file of its own."
        )
    return fitting[0] if fitting else max(starts, key=lambda sheet: len(starts[sheet]))


def _rows(sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # many programs state a wrong size
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        yield number, list(map(cell_text, values))
