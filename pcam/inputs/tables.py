"""From a table's cells to each row's image and label."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pcam.errors import UserError, quoted
from pcam.inputs.columns import LABEL_COLUMNS, PATH_COLUMNS, Columns, column_key, places_of
from pcam.inputs.entries import Row
from pcam.inputs.filetypes import has_image_suffix
from pcam.inputs.grid import SAMPLE, Grid, Record, find_header, first_image_row
from pcam.inputs.label_columns import LabelColumns, choose_label_columns, column, labels_in
from pcam.inputs.locate import Locator

_HOW_TO_CHOOSE = "with --path-column, or the setting data.path_column"


class Table(NamedTuple):
    rows: list[Row]
    unit: str = "line"
    header: Sequence[str] = ()
    labels: LabelColumns = LabelColumns()
    packed: str | None = None
    """The column that holds the images themselves."""


def read_rows(path: Path, grid: Grid, columns: Columns, locator: Locator, labelled: bool) -> Table:
    if grid.header is None:
        at = find_header(grid.records, columns, locator.may_find)
        if at is None:
            return Table(_unnamed_rows(path, grid, locator, labelled), grid.unit)
        header = grid.records[at][1]
        # Files that were joined end to end repeat the header.
        below = [record for record in grid.records[at + 1 :] if record[1] != header]
        grid = replace(grid, header=header, records=below)
    return _named_rows(path, grid, columns, locator, labelled)


def _named_rows(
    path: Path, grid: Grid, columns: Columns, locator: Locator, labelled: bool
) -> Table:
    assert grid.header is not None
    header = grid.header
    if not grid.records:
        return Table([], grid.unit, header)
    path_at = _path_column(path, grid, header, columns, locator)
    taken = {path_at, *(header.index(name) for name in grid.packed)}
    chosen = choose_label_columns(path, grid, taken, columns) if labelled else LabelColumns()
    for line, cells in grid.records if chosen.places else ():
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, {grid.unit} {line}: {len(cells)} values under {len(header)} column "
                "names. Put double quotes around a value that holds the delimiter."
            )
    labels = labels_in(path, grid, chosen.places) if chosen.places else [""] * len(grid.records)
    typed, packed = "guess" in map(column_key, header), grid.packed.get(header[path_at])
    if packed is not None:
        named = zip(grid.records, packed, labels, strict=True)
        rows = [Row(line, name, label or None) for (line, _), name, label in named]
        return Table(rows, grid.unit, header, chosen, header[path_at])
    rows = [
        _row(path, grid.unit, record, path_at, label, typed=typed)
        for record, label in zip(grid.records, labels, strict=True)
    ]
    return Table(rows, grid.unit, header, chosen)


def _path_column(
    path: Path, grid: Grid, header: list[str], columns: Columns, locator: Locator
) -> int:
    if chosen := places_of(columns.path_column, header):
        return chosen[0]
    keys = [column_key(name) for name in header]
    named = [keys.index(key) for key in PATH_COLUMNS if key in keys]
    fitting = [header.index(name) for name in grid.packed]
    if not fitting and (with_suffix := _columns_with_images(grid.records)):
        return next((at for at in named if at in with_suffix), with_suffix[0])
    if not fitting:
        labels = places_of([*LABEL_COLUMNS, *columns.label_column], header)
        others = [at for at, name in enumerate(header) if name and at not in labels]
        fitting = _columns_with_ids(grid, others, locator) or named
    if best := [at for at in named if at in fitting] or (len(fitting) == 1 and fitting):
        return best[0]
    absent = f" It has no column {quoted(columns.path_column)}." * bool(columns.path_column)
    if fitting:
        raise UserError(
            f"Several columns of {path} could be its images: "
            f"{quoted([header[at] for at in fitting])}.{absent} Name one {_HOW_TO_CHOOSE}."
        )
    raise UserError(
        f"{path} has no column of image paths among {quoted(header)}, and none of ids that name "
        f"images in or below its folder.{absent} Keep it beside the images, or name the column "
        f"{_HOW_TO_CHOOSE}."
    )


def _columns_with_images(records: Sequence[Record]) -> list[int]:
    sample = (cells for _, cells in records[:SAMPLE])
    return sorted({at for row in sample for at, cell in enumerate(row) if has_image_suffix(cell)})


def _columns_with_ids(grid: Grid, places: Sequence[int], locator: Locator) -> list[int]:
    """Numbered classes may name files too, as `0.png` and `1.png`, but they repeat."""
    samples = {at: [*filter(None, column(grid, at, SAMPLE))] for at in places}
    least = max((len(set(cells)) for cells in samples.values()), default=0) * 0.8
    distinct = (at for at, cells in samples.items() if len(set(cells)) > least)
    return [at for at in distinct if locator.finds_most(samples[at])]


def _unnamed_rows(path: Path, grid: Grid, locator: Locator, labelled: bool) -> list[Row]:
    first = first_image_row(grid.records) or 0
    records = grid.records[first:]
    filled = sorted({at for _, cells in records for at, cell in enumerate(cells) if cell})
    if not filled:
        return []
    path_at = (_columns_with_images(records) or _columns_with_ids(grid, filled, locator) or filled)[
        0
    ]
    others = [at for at in filled if at != path_at and labelled]
    if len(others) > 1:
        raise UserError(
            f"{path}, {grid.unit} {records[0][0]}: cannot tell which of {len(filled)} columns "
            "holds the labels. Add a header that names the columns path and label."
        )
    labels = column(grid, others[0]) if others else [""] * len(grid.records)
    return [
        _row(path, grid.unit, record, path_at, label, maybe_title=at < first)
        for at, (record, label) in enumerate(zip(grid.records, labels, strict=True))
    ]


def _row(
    path: Path,
    unit: str,
    record: Record,
    path_at: int,
    label: str,
    *,
    maybe_title: bool = False,
    typed: bool = False,
) -> Row:
    line, cells = record
    name = cells[path_at] if path_at < len(cells) else ""
    is_comment = cells[0].startswith("#") and (path_at == 0 or not has_image_suffix(name))
    maybe_title = maybe_title or is_comment
    if "\n" in name + label and not maybe_title:
        raise UserError(
            f"{path}, {unit} {line}: a value spans lines. Remove its line break, or look for an "
            "unclosed quote."
        )
    return Row(line, name.replace("\\", "/"), label or None, maybe_title, typed)
