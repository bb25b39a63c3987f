"""A list file or table, checked against the disk."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from pcam.catalog.entries import Entry, Listing, Row, Skipped
from pcam.catalog.labels import is_garbled, name_classes
from pcam.catalog.lists import parse_list, read_lines
from pcam.catalog.locate import locate
from pcam.catalog.messages import bullets
from pcam.catalog.tables import parse_table, read_parquet
from pcam.errors import UserError

_PARQUET = (".parquet", ".pq")
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
_MISSING_SHOWN = 100


def read_listed(path: Path, *, labelled: bool) -> Listing:
    rows = [replace(row, name=row.name.replace("\\", "/")) for row in _rows(path, labelled)]
    files = locate(path, [row.name for row in rows])
    unit = "row" if path.suffix.lower() in _PARQUET else "line"
    missing = [
        f"{unit} {row.line}: {row.name or '(no path)'}"
        for row, file in zip(rows, files, strict=True)
        if file is None and not row.maybe_title
    ]
    rows = [row for row, file in zip(rows, files, strict=True) if file]
    if missing:
        raise UserError(
            f"{path}: {len(missing):,} of {len(missing) + len(rows):,} listed files are missing:\n"
            f"{bullets(missing, _MISSING_SHOWN)}\n"
            "Mend or remove these entries. Paths are looked for from the list's folder and the "
            "folders above it, so keep the list beside the images."
        )
    garbled = [f"{unit} {row.line}: {row.label!r}" for row in rows if is_garbled(row.label)]
    if garbled:
        raise UserError(
            f"{path} has spreadsheet errors or control characters as labels:\n{bullets(garbled)}\n"
            "Write the class there, or leave the label empty."
        )
    return _each_file_once(path, name_classes(rows), [file for file in files if file], unit)


def _rows(path: Path, labelled: bool) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix in _SPREADSHEETS:
        raise UserError(f'{path} is a spreadsheet. Save it as "CSV UTF-8" and give that file.')
    if suffix in _ARCHIVES:
        raise UserError(f"{path} is an archive. Unpack it and give what it holds.")
    if suffix in _PARQUET:
        return read_parquet(path, labelled=labelled)
    lines = read_lines(path)
    rows = parse_table(path, lines, labelled=labelled)
    return parse_list(path, lines, labelled=labelled) if rows is None else rows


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
