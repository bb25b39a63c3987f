"""A list file or table, checked against the disk."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from pcam.data.packed import PARQUET_SUFFIXES, packed_path
from pcam.errors import UserError, bullets
from pcam.inputs.columns import Columns
from pcam.inputs.entries import ConflictingLabels, Entry, Listing, Row, Skipped
from pcam.inputs.grid import Grid
from pcam.inputs.json_table import JSON_SUFFIXES, read_json_table
from pcam.inputs.labels import combinations, is_garbled, name_classes
from pcam.inputs.lists import parse_list, read_delimited, read_lines, read_text
from pcam.inputs.locate import Locator
from pcam.inputs.tables import Table, read_rows
from pcam.inputs.workbook import WORKBOOK_SUFFIXES, read_workbook

_OTHER_SPREADSHEETS = (".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
_MISSING_SHOWN = 100


def read_listed(path: Path, columns: Columns, *, labelled: bool) -> Listing:
    locator = Locator(path)
    return listing_of(path, read_table(path, columns, locator, labelled), locator)


def read_table(path: Path, columns: Columns, locator: Locator, labelled: bool) -> Table:
    suffix = path.suffix.lower()
    if suffix in _OTHER_SPREADSHEETS:
        raise UserError(f'{path} is a spreadsheet. Save it as .xlsx or "CSV UTF-8", and give that.')
    if suffix in _ARCHIVES:
        raise UserError(f"{path} is an archive. Unpack it and give what it holds.")
    grid: Grid | None
    if suffix in PARQUET_SUFFIXES:
        from pcam.inputs.parquet_table import read_parquet  # slow to import, and seldom needed

        grid = read_parquet(path)
    elif suffix in WORKBOOK_SUFFIXES:
        grid = read_workbook(path, columns)
    elif suffix in JSON_SUFFIXES:
        grid = read_json_table(path, read_text(path))
    else:
        lines = read_lines(path)
        grid = read_delimited(path, lines, columns)
        if grid is None:
            return parse_list(path, lines, columns, labelled=labelled)
        del lines  # as large as the grid
    return read_rows(path, grid, columns, locator, labelled)


def listing_of(path: Path, table: Table, locator: Locator) -> Listing:
    rows, files = _packed(path, table) if table.packed else _located(path, table, locator)
    garbled = [f"{table.unit} {row.line}: {row.label!r}" for row in rows if is_garbled(row.label)]
    if garbled:
        raise UserError(
            f"{path} has spreadsheet errors or control characters as labels:\n{bullets(garbled)}\n"
            "Write the class there, or leave the label empty."
        )
    if several := combinations({row.label for row in rows if row.label}):
        lines = [f"{table.unit} {row.line}: {row.label!r}" for row in rows if row.label in several]
        raise ConflictingLabels(
            f"{path} seems to give some images several classes:\n{bullets(lines)}\nKeep one class "
            "an image. If such a label is a class of its own, join its words with _."
        )
    listing = _each_file_once(path, name_classes(path, rows), files, table.unit)
    notes = [*locator.notes, *filter(None, [table.labels.note])]
    return replace(listing, notes=notes, header=list(table.header))


def _packed(path: Path, table: Table) -> tuple[list[Row], list[Path]]:
    """An image keeps the name that the table has for it, if those tell all images apart."""
    assert table.packed is not None
    rows, files = table.rows, [packed_path(path, table.packed, row.line) for row in table.rows]
    if len({row.name for row in rows} - {""}) < len(rows):
        names = (file.relative_to(path).as_posix() for file in files)
        rows = [replace(row, name=name, typed=True) for row, name in zip(rows, names, strict=True)]
    return rows, files


def _located(path: Path, table: Table, locator: Locator) -> tuple[list[Row], list[Path]]:
    files = locator.locate([row.name for row in table.rows])
    missing = [
        f"{table.unit} {row.line}: {row.name or '(no path)'}"
        for row, file in zip(table.rows, files, strict=True)
        if file is None and not row.maybe_title
    ]
    rows = [row for row, file in zip(table.rows, files, strict=True) if file]
    if missing:
        raise UserError(
            f"{path}: {len(missing):,} of {len(missing) + len(rows):,} listed files are missing:\n"
            f"{bullets(missing, _MISSING_SHOWN)}\n"
            "Mend or remove these entries. Paths are looked for from the list's folder and the "
            "folders above and below it, and all in one place, so keep the list beside the images."
        )
    return rows, [file for file in files if file]


def _each_file_once(path: Path, rows: Sequence[Row], files: Sequence[Path], unit: str) -> Listing:
    real_folder = cache(Path.resolve)
    kept: dict[tuple[Path, str], tuple[Row, Path]] = {}
    skipped, conflicts = [], []
    for row, file in zip(rows, files, strict=True):
        identity = real_folder(file.parent), file.name
        first, _ = kept.setdefault(identity, (row, file))
        if first is row:
            continue
        skipped.append(Skipped(row.name, f"listed twice ({unit}s {first.line} and {row.line})"))
        if first.label is None:
            kept[identity] = row, file
        elif row.label not in (None, first.label):
            conflicts.append(
                f"{row.name}: {first.label!r} on {unit} {first.line}, "
                f"{row.label!r} on {unit} {row.line}"
            )
    if conflicts:
        raise UserError(
            f"{path} gives one file two labels:\n{bullets(conflicts)}\nKeep one label a file."
        )
    return Listing([Entry(file, row.name, row.label) for row, file in kept.values()], skipped)
