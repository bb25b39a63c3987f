"""Text files: lists with a path a line, and tables split by commas, semicolons, tabs or bars."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from pcam.errors import UserError
from pcam.inputs.columns import Columns
from pcam.inputs.entries import Row
from pcam.inputs.filetypes import IMAGE_SUFFIX, has_image_suffix
from pcam.inputs.grid import (
    SAMPLE,
    Grid,
    Record,
    check_size,
    filled_records,
    first_image_row,
    names_columns,
)
from pcam.inputs.names import words
from pcam.inputs.tables import Table

# Paths may hold spaces and commas, so the image suffix marks where they end.
_PATH_THEN_LABEL = re.compile(rf"(.*{IMAGE_SUFFIX})[\"']?(?:[\s,;|]+(.*))?", re.IGNORECASE)
_ANY_PATH_THEN_LABEL = re.compile(r"(.*?[^\s,;])(?:[\t,;]\s*([^\t,;/\\]*)|\s+(-?\d+))")
_SEVERAL_VALUES = re.compile(r".*[\t;|].*|[-\d.]+(?:[\s,]+[-\d.]+)+")
TABLE_SUFFIXES = (".csv", ".tsv")

_DELIMITERS = "\t;,|"
_PATH_THEN_SPACE = re.compile(rf"{IMAGE_SUFFIX}\s", re.IGNORECASE)


def read_text(path: Path) -> str:
    check_size(path, size=path.stat().st_size)
    data = path.read_bytes()
    encoding = json.detect_encoding(data)  # UTF-8, -16 or -32, with or without a byte-order mark
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise UserError(
            f"{path}, line {line}: this is not UTF-8 or UTF-16 text. If it is a list or a "
            'table, save it as UTF-8 ("CSV UTF-8" in a spreadsheet).'
        ) from error
    return text.rstrip("\x1a").replace("\ufeff", "")


def read_lines(path: Path) -> list[str]:
    text = read_text(path)
    check_size(path, rows=(text.count("\n") or text.count("\r")) - 1)
    return re.split(r"\r*\n|\r", text) if "\r" in text else text.split("\n")


def parse_list(path: Path, lines: Sequence[str], columns: Columns, *, labelled: bool) -> Table:
    rows: list[Row] = []
    in_title = any(_PATH_THEN_LABEL.fullmatch(line.strip()) for line in lines)
    for number, line in enumerate(lines, start=1):
        text = line.strip().strip(",;|").strip()
        if not text:
            continue
        is_comment = text.startswith("#")
        if match := _PATH_THEN_LABEL.fullmatch(text):
            name, label = match.groups()
            in_title = in_title and is_comment
        elif match := _ANY_PATH_THEN_LABEL.fullmatch(text):
            name, label = match[1], match[2] or match[3]
        else:
            name, label = text, None
        label = (label or "").strip('"') if labelled else ""
        # A single column of ids has only its name to show that it is a header.
        is_header = not rows and not match and (columns.knows(name) or "id" in words(name))
        maybe_title = in_title or is_comment or is_header
        if not (in_title or is_comment) and _SEVERAL_VALUES.fullmatch(label):
            raise UserError(
                f"{path}, line {number}: several values follow the path ({label!r}). Keep one "
                "label a line, or use a CSV table with columns named path and label."
            )
        rows.append(Row(number, name.strip('"').replace("\\", "/"), label or None, maybe_title))
    return Table(rows, header=[row.name for row in rows[:1] if row.maybe_title])


def read_delimited(path: Path, lines: Sequence[str], columns: Columns) -> Grid | None:
    """None where the text is better read as a plain list."""
    start = list(islice(filter(str.strip, lines), SAMPLE))
    records = {each: _records(path, start, each) for each in _DELIMITERS}
    samples = {each: [cells for _, cells in rows] for each, rows in records.items()}
    delimiter = max(samples, key=lambda each: _fit(samples[each], columns))
    sample, by_name = samples[delimiter], path.suffix.lower() in TABLE_SUFFIXES
    first_image = first_image_row(records[delimiter])
    above = sample[:first_image]
    has_header = any(names_columns(cells, columns) for cells in above)
    if not (has_header and first_image is not None) and any(
        _PATH_THEN_SPACE.search(cells[0]) for cells in above
    ):
        return None  # a list, with the delimiter only in its title or on some lines
    fitting, split = _fit(sample, columns)
    if not (has_header or (by_name and (fitting or (split and first_image is None)))):
        return None
    check_size(path, cells=sum(line.count(delimiter) + 1 for line in lines))
    return Grid(_records(path, lines, delimiter))


def _fit(sample: Sequence[list[str]], columns: Columns) -> tuple[int, int]:
    """The lines that split into a header or a path and more, and those that split at all."""
    split = [cells for cells in sample if len(cells) > 1]
    fitting = (names_columns(each, columns) or any(map(has_image_suffix, each)) for each in split)
    return sum(fitting), len(split)


def _records(path: Path, lines: Sequence[str], delimiter: str) -> list[Record]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)

    def numbered() -> Iterator[Record]:
        start = 1
        try:
            for cells in reader:
                yield start, list(map(str.strip, cells))
                start = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{path}, line {start}: {error}. Look for an unclosed quote.") from None

    return filled_records(path, numbered())
