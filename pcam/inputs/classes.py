"""Joining the classes of two domains by name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from pcam.errors import UserError
from pcam.inputs.names import class_key, spelling_key, split_numbering


@dataclass(frozen=True)
class ClassJoin:
    index: dict[str, int]  # target name -> position in the source's classes
    source_only: list[str]
    target_only: list[str]


def join_classes(
    source: Sequence[str], target: Sequence[str], mapping: Mapping[str, str] | None = None
) -> ClassJoin:
    """Join by `mapping` (target name -> source name), exact name, spelling, then numbering."""
    target = list(dict.fromkeys(target))
    joined = _by_mapping(source, target, mapping or {})
    joined |= _by_spelling(source, [name for name in target if name not in joined])
    by_number = _by_numbering(source, target, joined) | _by_value(source, target)
    joined = by_number | joined

    position = {name: number for number, name in enumerate(source)}
    taken = set(joined.values())
    return ClassJoin(
        index={name: position[joined[name]] for name in target if name in joined},
        source_only=[name for name in source if name not in taken],
        target_only=[name for name in target if name not in joined],
    )


def _by_mapping(
    source: Sequence[str], target: Sequence[str], mapping: Mapping[str, str]
) -> dict[str, str]:
    joined = {}
    for written, wanted in mapping.items():
        partners = _meant_by(wanted, source)
        if len(partners) > 1:
            raise _ambiguous([written], partners)
        if not partners:
            nearest = get_close_matches(wanted, source, n=1, cutoff=0)
            raise UserError(
                f"The class mapping sends {written!r} to {wanted!r}, which is not a source class."
                + "".join(f" The nearest is {name!r}." for name in nearest)
                + " Write each entry as target name: source name."
            )
        # A target may lack a class that the mapping provides for.
        for name in _meant_by(written, target):
            if name == written or name not in mapping:
                joined[name] = partners[0]
    return joined


def _meant_by(written: str, names: Sequence[str]) -> list[str]:
    if written in names:
        return [written]
    key = spelling_key(written)
    same_spelling = [name for name in names if spelling_key(name) == key]
    return same_spelling or [name for name in names if class_key(name) == key]


def _by_spelling(source: Sequence[str], target: Sequence[str]) -> dict[str, str]:
    source_groups = _grouped(source, spelling_key)
    joined: dict[str, str] = {}
    for key, names in _grouped(target, spelling_key).items():
        partners = source_groups.get(key, [])
        if set(names) <= set(partners):
            joined |= {name: name for name in names}
        elif len(names) == len(partners) == 1:
            joined[names[0]] = partners[0]
        elif partners:
            raise _ambiguous(names, partners)
    return joined


def _by_numbering(
    source: Sequence[str], target: Sequence[str], already: Mapping[str, str]
) -> dict[str, str]:
    """Join `03_dog` to `dog` or `07_dog`, but never `1_euro` to `2_euro`."""
    source_groups = _grouped(source, class_key)
    taken = set(already.values())
    enumerated = _is_enumerated(source) or _is_enumerated(target)
    joined = {}
    for key, names in _grouped(target, class_key).items():
        partners = source_groups.get(key, [])
        if not partners or taken.intersection(partners) or already.keys() & set(names):
            continue
        numbers = [split_numbering(name)[0] for name in names + partners]
        if len(names) == len(partners) == 1:
            if enumerated or not all(numbers) or int(numbers[0]) == int(numbers[1]):
                joined[names[0]] = partners[0]
        elif not all(numbers):
            raise _ambiguous(names, partners)
    return joined


def _is_enumerated(names: Sequence[str]) -> bool:
    """Whether the leading numbers only count the classes: zero-padded, or an unbroken run."""
    numbers = [split_numbering(name)[0] for name in names]
    if not numbers or not all(numbers) or len(set(map(class_key, names))) < len(names):
        return False
    if any(number.startswith("0") for number in numbers):
        return True
    values = sorted(map(int, numbers))
    return len(values) > 1 and values == list(range(values[0], values[0] + len(values)))


def _by_value(source: Sequence[str], target: Sequence[str]) -> dict[str, str]:
    """Join `00007` to `7`, only where both domains name all their classes by distinct numbers."""
    for names in (source, target):
        if len(names) < 2 or not all(name.isdecimal() for name in names):
            return {}
        if len(set(map(int, names))) < len(names):
            return {}
    partners = {int(name): name for name in source}
    return {name: partners[int(name)] for name in target if int(name) in partners}


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups


def _ambiguous(target: Sequence[str], source: Sequence[str]) -> UserError:
    return UserError(
        f"Cannot tell how the target's {' and '.join(map(repr, target))} should join "
        f"the source's {' and '.join(map(repr, source))}. "
        "Rename the classes, or give a class mapping from target name to source name."
    )
