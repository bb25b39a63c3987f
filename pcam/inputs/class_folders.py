"""Labels from class folders, and the folders that are no classes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pcam.inputs.entries import Entry, UnclearLabels
from pcam.inputs.names import is_container, means_unlabelled, words

_KINDS = {
    "train": ("train", "training", "trainval", "trainset", "trainingset"),
    "val": ("val", "valid", "validation", "valset", "dev"),
    "test": ("test", "testing", "testset", "eval", "holdout"),
    "pred": ("pred", "predict", "prediction"),
}
_KIND_OF = {word: kind for kind, spellings in _KINDS.items() for word in spellings}


def label_by_folder(root: Path, entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """The entries with their labels, and notes on the folders that gave none."""
    below = {at: entry.name.split("/")[:-1] for at, entry in enumerate(entries)}
    depth, notes = 0, []
    while below := {at: parts for at, parts in below.items() if len(parts) > depth}:
        names = sorted({parts[depth] for parts in below.values()})
        if len(names) > 1 and (aside := [name for name in names if means_unlabelled(name)]):
            notes.append(f"The images in {', '.join(aside)} count as unlabelled.")
            below = {at: parts for at, parts in below.items() if parts[depth] not in aside}
            continue
        nested = [len(parts) > depth + 1 for parts in below.values()]
        above = root.joinpath(*next(iter(below.values()))[:depth])
        if splits := splits_among(names, any(nested)):
            if any(nested):
                raise splits_error(above, splits)
            notes.append(f"{', '.join(splits)} are splits, so their images count as unlabelled.")
            return list(entries), notes
        if len(names) > 1 or not (all(nested) or _only_holds_images(names[0], above.name)):
            break
        depth += 1
    labelled = [
        Entry(entry.path, entry.name, below[at][depth]) if at in below else entry
        for at, entry in enumerate(entries)
    ]
    return labelled, notes


def splits_among(names: Sequence[str], nested: bool) -> list[str]:
    """`seg_train` and `seg_test` are splits, and `train_station` and `test_tube` are classes."""
    parts = {name: split_of(name) for name in names}
    splits = {name: (kind, rest) for name, (kind, rest) in parts.items() if kind}
    kinds_by_rest = defaultdict(set)
    for kind, rest in splits.values():
        kinds_by_rest[rest].add(kind)
    alike = any(len(kinds) > 1 for kinds in kinds_by_rest.values())
    if len(splits) < len(names):
        return list(splits) if alike and (nested or 2 * len(splits) > len(names)) else []
    bare = len(names) > 1 and kinds_by_rest.keys() == {""}
    several = len({kind for kind, _ in splits.values()}) > 1
    return list(splits) if alike or bare or (nested and several) else []


def splits_error(folder: Path, splits: Sequence[str]) -> UnclearLabels:
    example = next((name for name in splits if split_of(name)[0] == "train"), splits[0])
    return UnclearLabels(
        f"{folder} holds the splits {', '.join(splits)} rather than classes. Give one of them, "
        f"such as {folder / example}."
    )


def split_of(name: str) -> tuple[str | None, str]:
    """The kind of split that a name has a word for, and its other words that mean something."""
    kind = next((_KIND_OF[word] for word in words(name) if word in _KIND_OF), None)
    idle = (*_KIND_OF, "set", "dataset", "split")
    rest = (word for word in words(name) if not (word in idle or word.isdecimal()))
    return kind, " ".join(word for word in rest if not is_container(word))


def _only_holds_images(name: str, parent: str) -> bool:
    kind, rest = split_of(name)
    is_split = kind is not None and (not rest or name == parent)
    return is_split or is_container(name)
