"""CSV, TSV and Parquet tables: finding the delimiter, the header and the two columns."""

import csv
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from pcam.catalog.entries import Row
from pcam.catalog.filetypes import IMAGE_SUFFIX, has_image_suffix
from pcam.catalog.names import spelling_key
from pcam.errors import UserError

# Best first.
_PATH_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "paths", "file", "filename"),
    *("imagefile", "image", "images", "img", "imagename", "imageid"),
)
_LABEL_COLUMNS = (
    *("classname", "labelname", "categoryname", "label", "labels", "class", "classlabel"),
    *("category", "species", "breed", "target", "classid", "labelid", "categoryid"),
)
_DELIMITERS = "\t;,|"
_SAMPLE = 200
_PATH_THEN_SPACE = re.compile(rf"{IMAGE_SUFFIX}\s", re.IGNORECASE)

Record = tuple[int, list[str]]  # line number, cells


def parse_table(path: Path, lines: Sequence[str], *, labelled: bool) -> list[Row] | None:
    """The rows of delimited text, or None where it is better read as a plain list."""
    sample = list(islice(filter(str.strip, lines), _SAMPLE))
    delimiter = max(_DELIMITERS, key=lambda candidate: _fit(path, sample, candidate))
    if not _fit(path, sample, delimiter):
        return None
    records = _records(path, lines, delimiter)
    first_image = next(
        (at for at, (_, cells) in enumerate(records) if any(map(has_image_suffix, cells))), None
    )
    above = records[: _SAMPLE if first_image is None else first_image]
    headers = [at for at, (_, cells) in enumerate(above) if _is_header(cells)]
    is_table = bool(headers) and first_image is not None
    if not is_table and any(_PATH_THEN_SPACE.search(cells[0]) for _, cells in above):
        return None  # a list, with the delimiter only in its title or on some lines
    if headers:
        # A title may name a column too, but hardly as many as the header does.
        at = max(reversed(headers), key=lambda at: _known_columns(records[at][1]))
        return _named_rows(path, records[at][1], records[at + 1 :], labelled)
    if first_image is None or path.suffix.lower() not in (".csv", ".tsv"):
        return None
    return _unnamed_rows(path, records, first_image, labelled)


def read_parquet(path: Path, *, labelled: bool) -> list[Row]:
    import pyarrow as pa  # slow to import, and seldom needed
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(path)
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a readable Parquet file. Write it again.") from error
    columns = {
        name: ["" if cell is None or cell != cell else str(cell) for cell in column.to_pylist()]
        for name, column in zip(table.column_names, table.columns, strict=True)
        if not (pa.types.is_nested(column.type) or "binary" in str(column.type))
    }
    records = list(enumerate(map(list, zip(*columns.values(), strict=True)), start=1))
    return _named_rows(path, list(columns), records, labelled)


def _records(path: Path, lines: Sequence[str], delimiter: str) -> list[Record]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    records, start = [], 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                records.append((start, stripped))
            start = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {start}: {error}. Look for an unclosed quote.") from error
    return records


def _fit(path: Path, sample: Sequence[str], delimiter: str) -> int:
    """How many lines `delimiter` splits into a header, or into a path and something else."""
    return sum(
        _is_header(cells) or (len(cells) > 1 and any(map(has_image_suffix, cells)))
        for _, cells in _records(path, sample, delimiter)
    )


def _known_columns(cells: Sequence[str]) -> int:
    return sum(_column_key(cell) in _PATH_COLUMNS + _LABEL_COLUMNS for cell in cells)


def _is_header(cells: Sequence[str]) -> bool:
    # Spreadsheets pad a title with empty cells; pandas leaves only a header's first one empty.
    return any(cells[1:]) and _known_columns(cells) > 0


def _column_key(name: str) -> str:
    return spelling_key(re.sub(r"\(.*\)|[#*:]", "", name))


def _named_rows(
    path: Path, header: list[str], records: Sequence[Record], labelled: bool
) -> list[Row]:
    keys = [_column_key(name) for name in header]
    with_images = _columns_with_images(records)
    named = [keys.index(key) for key in _PATH_COLUMNS if key in keys]
    path_columns = [at for at in named if at in with_images] or with_images or named
    if not path_columns:
        raise UserError(
            f"{path} has no column of image paths among {', '.join(map(repr, header))}. "
            "Add one named path."
        )
    label_key = next((key for key in _LABEL_COLUMNS if labelled and key in keys), None)
    if label_key and keys.count(label_key) > 1:
        raise UserError(f"{path} has two columns named {label_key!r}. Rename or remove one.")
    label_at = keys.index(label_key) if label_key else None
    rows = []
    for line, cells in records:
        if cells == header or not any(cells):  # files joined end to end repeat the header
            continue
        if label_key and any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {line}: {len(cells)} values under {len(header)} column names. "
                "Put double quotes around a value that holds the delimiter."
            )
        row = _row(path, (line, cells), path_columns[0], label_at)
        rows.append(replace(row, typed=True) if "guess" in keys else row)
    return rows


def _unnamed_rows(
    path: Path, records: Sequence[Record], first_image: int, labelled: bool
) -> list[Row]:
    path_at = _columns_with_images(records[first_image:])[0]
    filled = {at for _, cells in records[first_image:] for at, cell in enumerate(cells) if cell}
    others = sorted(filled - {path_at}) if labelled else []
    if len(others) > 1:
        raise UserError(
            f"{path}, line {records[first_image][0]}: cannot tell which of {len(filled)} columns "
            "holds the labels. Add a header that names the columns path and label."
        )
    label_at = others[0] if others else None
    return [
        _row(path, record, path_at, label_at, maybe_title=at < first_image)
        for at, record in enumerate(records)
    ]


def _columns_with_images(records: Sequence[Record]) -> list[int]:
    sample = (cells for _, cells in records[:_SAMPLE])
    return sorted({at for row in sample for at, cell in enumerate(row) if has_image_suffix(cell)})


def _row(
    path: Path, record: Record, path_at: int, label_at: int | None, *, maybe_title: bool = False
) -> Row:
    line, cells = record
    by_column: dict[int | None, str] = dict(enumerate(cells))
    name, label = by_column.get(path_at, ""), by_column.get(label_at, "").strip()
    is_comment = cells[0].startswith("#") and (path_at == 0 or not has_image_suffix(name))
    maybe_title = maybe_title or is_comment
    if "\n" in name + label and not maybe_title:
        raise UserError(f"{path}, line {line}: a value spans lines. Look for an unclosed quote.")
    return Row(line, name, label or None, maybe_title)
