"""From the labels that a list or table has to class names."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pcam.catalog.entries import Row
from pcam.catalog.names import is_container, spelling_key


def name_classes(rows: Sequence[Row]) -> list[Row]:
    counts = Counter(row.label for row in rows if row.label is not None)
    if all(re.fullmatch(r"-?\d+(\.0+)?", label) for label in counts):
        names = _names_of_numbers(rows)
    else:
        names = _commonest_spellings(counts)
    return [replace(row, label=names.get(row.label or "")) for row in rows]


def _names_of_numbers(rows: Sequence[Row]) -> dict[str, str]:
    """Folder names where they match the numbers one to one, as lists number in any order."""
    # pandas writes 3 as 3.0 in a column with gaps.
    numbers = {row.label: row.label.partition(".")[0] for row in rows if row.label is not None}
    if set(numbers.values()) != {"-1", "1"}:  # otherwise -1 is the usual mark for no label
        numbers = {label: number for label, number in numbers.items() if number != "-1"}
    pairs = {(numbers[row.label], _folder(row.name)) for row in rows if row.label in numbers}
    folders = dict(pairs)
    one_to_one = len(pairs) == len(folders) == len(set(folders.values()))
    if one_to_one and all(name.strip(".") and not is_container(name) for name in folders.values()):
        return {label: folders[number] for label, number in numbers.items()}
    return numbers


def _folder(name: str) -> str:
    return name.rpartition("/")[0].rstrip("/").rpartition("/")[2]


def _commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """Typed labels vary (`Dog`, `dog`). In very short ones case may matter (`Co`, `CO`)."""
    commonest: dict[str, str] = {}
    return {
        label: commonest.setdefault(spelling_key(label), label) if len(label) > 2 else label
        for label, _ in counts.most_common()
    }
