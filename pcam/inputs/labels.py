"""From the labels that a list or table has to class names."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from pcam.inputs.entries import Row, UnclearLabels
from pcam.inputs.names import is_container, spelling_key

# pandas writes 3 as 3.0 in a column with gaps, and NumPy as 3.000e+00.
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?([eE]\+\d\d)?")

# How R, NumPy and databases write a gap. Among names, these are names too.
GAPS = {"na", "n/a", "nan", "<na>", "null", "none", "\\n"}
_NOT_A_LABEL = re.compile(r"#(DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)|.*[\x00-\x1f\x7f].*")
_LISTED_WORD = re.compile(r"""[^\s,;|/+&()\[\]{}'"]+""")
_LONGEST_PART = 3
_NOTABLE_SHARE_OF_LABELS = 0.05
_MOST_CORRECTED = 0.2


def is_garbled(label: str | None) -> bool:
    """A spreadsheet's error, or text with control characters: either would become a class."""
    return _NOT_A_LABEL.fullmatch(label or "") is not None


def combinations(labels: Collection[str]) -> set[str]:
    """The labels that list several classes, as `rust scab` does beside `rust` and `scab`."""
    words = {label: frozenset(_LISTED_WORD.findall(label.casefold())) for label in labels}
    known, spellings = set(words.values()), {(words[n], spelling_key(n)) for n in labels}
    orders = Counter(each for each, _ in spellings)

    def is_made_of_others(own: frozenset[str]) -> bool:
        sizes = range(1, min(len(own), _LONGEST_PART + 1))
        parts = (frozenset(each) for size in sizes for each in itertools.combinations(own, size))
        return orders[own] > 1 or frozenset().union(*known.intersection(parts)) == own

    found = {n for n, own in words.items() if 1 < len(own) <= 12 and is_made_of_others(own)}
    # Among hundreds of classes, a `baseball bat` stands beside a `baseball` and a `bat`.
    found = found if len(found) >= _NOTABLE_SHARE_OF_LABELS * len(labels) else set()
    listed = {label: {part.strip() for part in re.split("[;|]", label)} for label in labels}
    uses = Counter(part for parts in listed.values() for part in parts)
    return found | {
        label
        for label, parts in listed.items()
        if len(parts) > 1 and any(uses[part] > 1 for part in parts)
    }


def name_classes(path: Path, rows: Sequence[Row]) -> list[Row]:
    # #N/A is what a spreadsheet's look-up leaves for an image that has no label.
    counts = Counter(row.label for row in rows if row.label and row.label != "#N/A")
    numbers = _class_numbers([label for label in counts if label.lower() not in GAPS])
    names = _names_of_numbers(path, rows, numbers) if numbers else _commonest_spellings(counts)
    return [replace(row, label=names.get(row.label or "")) for row in rows]


def _class_numbers(labels: Sequence[str]) -> dict[str, str]:
    """Each label as a plain whole number, or nothing where the labels are names."""
    if not all(_NUMBER.fullmatch(label) and float(label).is_integer() for label in labels):
        return {}
    padded = [label for label in labels if re.fullmatch(r"0\d+", label)]
    if padded and min(map(int, padded)) > 1:  # `007` is a name, unless the count starts `001`
        return {}
    return {label: label if label in padded else str(int(float(label))) for label in labels}


def _names_of_numbers(path: Path, rows: Sequence[Row], numbers: dict[str, str]) -> dict[str, str]:
    """Folder names where the numbers stand for the folders, as lists number in any order."""
    if set(numbers.values()) != {"-1", "1"}:  # otherwise -1 is the usual mark for no label
        numbers = {label: number for label, number in numbers.items() if number != "-1"}
    if rows[0].typed:
        return numbers
    pairs = Counter((numbers[row.label], _folder(row.name)) for row in rows if row.label in numbers)
    folders, total = _matched_folders(pairs), pairs.total()
    corrected = total - sum(pairs[each] for each in folders.items())
    if 2 * corrected >= total or (corrected and len(folders) < 2):
        return numbers
    others = set(numbers.values()) - folders.keys()
    is_clear = corrected <= _MOST_CORRECTED * total or (corrected == 1 and not others)
    if is_clear and not others & set(folders.values()):
        return {label: folders.get(number, number) for label, number in numbers.items()}
    for number, folder in folders.items():
        if folder.isdecimal() and int(folder) != int(number):
            raise UnclearLabels(
                f"In {path}, the label {number} mostly stands for the folder {folder}, but "
                f"{corrected:,} of {total:,} rows do not follow their folders. So it could mean "
                f"the class {number} or the class {folder}. Write names as labels."
            )
    return numbers


def _matched_folders(pairs: Counter[tuple[str, str]]) -> dict[str, str]:
    """One to one, where a number and a folder share at least half of the rows of each."""
    of_number, of_folder = Counter[str](), Counter[str]()
    for (number, folder), count in pairs.items():
        of_number[number] += count
        of_folder[folder] += count
    matched: dict[str, str] = {}
    for (number, folder), count in pairs.most_common():
        is_free = number not in matched and folder in of_folder
        is_name = folder.strip(".") and not is_container(folder)
        if is_free and is_name and 2 * count >= max(of_number[number], of_folder[folder]):
            matched[number] = folder
            del of_folder[folder]
    return matched


def _folder(name: str) -> str:
    return name.rpartition("/")[0].rstrip("/").rpartition("/")[2]


def _commonest_spellings(counts: Counter[str]) -> dict[str, str]:
    """Typed labels vary (`Dog`, `dog`). In very short ones case may matter (`Co`, `CO`)."""
    commonest: dict[str, str] = {}
    return {
        label: commonest.setdefault(spelling_key(label), label) if len(label) > 2 else label
        for label, _ in counts.most_common()
    }
