"""Which of a table's columns hold its labels: one of names, or a 0/1 column for each class."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import compress, count, islice
from pathlib import Path
from typing import NamedTuple

from pcam.errors import UserError, bullets, quoted
from pcam.inputs.columns import LABEL_COLUMNS, Columns, column_key, places_of
from pcam.inputs.entries import ConflictingLabels, UnclearLabels
from pcam.inputs.filetypes import has_image_suffix
from pcam.inputs.grid import LIST_SEPARATOR, SAMPLE, Grid, cell_text
from pcam.inputs.labels import GAPS
from pcam.inputs.names import means_unlabelled, words

_HOW_TO_CHOOSE = "with --label-column, or the setting data.label_column"
# The last word of a column that keeps the books, and holds no classes.
_IDS = {"id", "idx", "index", "annotator", "fold", "kfold", "guess"}
_BOOKKEEPING = _IDS | {"width", "height", "time", "split", "subset", "set", "usage", "by"}
_BOOKKEEPING |= {"comment", "comments", "note", "notes", "remark", "remarks", "caption", "license"}
_MEASURE_OR_DATE = re.compile(r"-?\d*[.,]\d*[1-9]\d*(e-?\d+)?|\d{4}-\d\d-\d\d.*|\w+://.*")
_FEW_ROWS = 20


class LabelColumns(NamedTuple):
    places: Sequence[int] = ()
    """Several are a 0/1 column for each class."""
    note: str | None = None
    is_named: bool = True
    """By the user or by a usual name, and not just by its values."""


def choose_label_columns(
    path: Path, grid: Grid, taken: Collection[int], columns: Columns
) -> LabelColumns:
    """`taken` are the columns of images."""
    assert grid.header is not None
    header = grid.header
    if chosen := places_of(columns.label_column, header):
        are_flags = len(chosen) > 1 and all(_is_flag(_counts(grid, at)) for at in chosen)
        return LabelColumns(chosen if are_flags else _only(path, header, chosen[0]))
    keys = [column_key(name) for name in header]
    if usual := [keys.index(key) for key in LABEL_COLUMNS if key in keys]:
        if keys.count(keys[usual[0]]) > 1:
            raise UserError(
                f"{path} has two columns named {keys[usual[0]]!r}. Rename or remove one."
            )
        return LabelColumns(usual[:1])
    others = [at for at, name in enumerate(header) if name and at not in taken]
    is_pair = len(others) == 1 and not any(map(columns.knows, header))
    return _by_values(path, grid, header, others, is_pair)


def labels_in(path: Path, grid: Grid, places: Sequence[int]) -> list[str]:
    """For each record, and empty for one without a label."""
    if len(places) == 1:
        labels = [_choices(cell) for cell in column(grid, places[0])]
    else:
        labels = _flagged_classes(path, grid, places)
    several = [
        f"{grid.unit} {line}: {quoted(label.split(LIST_SEPARATOR))}{_of_image(cells)}"
        for (line, cells), label in zip(grid.records, labels, strict=True)
        if LIST_SEPARATOR in label
    ]
    if several:
        raise ConflictingLabels(
            f"{path} gives some images several classes:\n{bullets(several)}\nKeep one class an "
            f"image, or name the column of labels {_HOW_TO_CHOOSE}."
        )
    return labels


def column(grid: Grid, at: int, rows: int | None = None) -> list[str]:
    return [cells[at] if at < len(cells) else "" for _, cells in grid.records[:rows]]


def _only(path: Path, header: list[str], at: int) -> list[int]:
    if header.count(header[at]) > 1:
        raise UserError(f"{path} has two columns named {header[at]!r}. Rename or remove one.")
    return [at]


def _flagged_classes(path: Path, grid: Grid, places: Sequence[int]) -> list[str]:
    assert grid.header is not None
    labels = [""] * len(grid.records)
    for at in places:
        name, cells = grid.header[at], column(grid, at)
        meaning = {cell: _flag(cell) for cell in set(cells)}
        if None in meaning.values():
            row = next(row for row, cell in enumerate(cells) if meaning[cell] is None)
            raise ConflictingLabels(
                f"{path}, {grid.unit} {grid.records[row][0]}: the 0/1 column {name!r} has "
                f"{cells[row]!r}. Write 0 or 1, or name the column of labels {_HOW_TO_CHOOSE}."
            )
        for row in () if means_unlabelled(name) else compress(count(), map(meaning.get, cells)):
            labels[row] += LIST_SEPARATOR + name if labels[row] else name
    return labels


def _by_values(
    path: Path, grid: Grid, header: list[str], others: list[int], is_pair: bool
) -> LabelColumns:
    """`is_pair` says that the table has two columns, and that neither has a usual name."""
    flags, nearly_flags, plausible = [], [], []
    for at in others:
        counts, named = _counts(grid, at), words(header[at])
        # `label_idx` numbers classes, and `patient_id` does not.
        last_word = "" if set(named) & set(LABEL_COLUMNS) else "".join(named[-1:])
        if counts and last_word not in _IDS:
            flags += [at] * _is_flag(counts)
            nearly_flags += [at] * _is_flag(counts, strays=1 + counts.total() // 100)
        repeat = len(counts) > 1 and len(counts) <= 0.9 * counts.total()
        is_tiny = len(counts) > 1 and len(others) == 1 and counts.total() <= _FEW_ROWS
        if last_word not in _BOOKKEEPING and (repeat or is_tiny or is_pair) and _are_names(counts):
            plausible.append(at)
    if len(flags) > 1:  # then a few other values are slips, which `labels_in` names
        flags = [at for at in nearly_flags if at in flags or at in plausible]
    if len(flags) > 1 and set(plausible) <= set(flags):
        names = quoted(sorted(header[at] for at in flags))
        return LabelColumns(flags, f"The classes are the 0/1 columns of {path.name}: {names}.")
    if len(plausible) > 1 or (plausible and len(flags) > 1):
        raise UnclearLabels(
            f"Several columns of {path} could hold the labels: "
            f"{quoted([header[at] for at in plausible])}. Name one {_HOW_TO_CHOOSE}."
        )
    if plausible:
        note = f"The labels are taken from the column {header[plausible[0]]!r} of {path.name}."
        return LabelColumns(plausible, f"{note} Name another {_HOW_TO_CHOOSE}.", is_named=False)
    if not others:
        return LabelColumns()
    note = f"No column of {path.name} looks like labels: {quoted([header[at] for at in others])}."
    return LabelColumns((), f"{note} If one is, name it {_HOW_TO_CHOOSE}.")


def _counts(grid: Grid, at: int) -> Counter[str]:
    counts = Counter(column(grid, at))
    del counts[""]
    return counts


def _flag(cell: str) -> bool | None:
    """None for what is neither 0 nor 1. A gap counts as 0."""
    if cell.lower() in ("true", "false", "", *GAPS):
        return cell.lower() == "true"
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return None


def _is_flag(counts: Counter[str], strays: int = 0) -> bool:
    others = (times for value, times in counts.items() if _flag(value) is None)
    return sum(islice(others, strays + 1)) <= min(strays, counts.total() // 4)


def _are_names(counts: Counter[str]) -> bool:
    values = list(islice(counts, SAMPLE))
    unlike = (has_image_suffix(each) or bool(_MEASURE_OR_DATE.fullmatch(each)) for each in values)
    return 2 * sum(unlike) < len(values)


def _choices(cell: str) -> str:
    """Label Studio writes several choices into a CSV cell as JSON."""
    if cell.startswith('{"choices"'):
        with suppress(ValueError, RecursionError):
            return cell_text(json.loads(cell)["choices"])
    return cell


def _of_image(cells: Sequence[str]) -> str:
    return next((f" for {cell}" for cell in cells if has_image_suffix(cell)), "")
