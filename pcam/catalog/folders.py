"""Labels from class folders."""

from collections.abc import Sequence
from pathlib import Path

from pcam.catalog.entries import Entry, Listing, Skipped
from pcam.catalog.names import is_container
from pcam.catalog.walk import walk
from pcam.errors import UserError

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def read_folder(root: Path, *, labelled: bool) -> Listing:
    found = list(walk(root))
    entries = [item for item in found if isinstance(item, Entry)]
    entries.sort(key=lambda entry: entry.name.split("/"))
    skipped = [item for item in found if isinstance(item, Skipped)]
    skipped.sort(key=lambda item: item.path)
    if labelled:
        folders = [entry.name.split("/")[:-1] for entry in entries]
        depth = _class_depth(root, folders)
        entries = [
            Entry(entry.path, entry.name, parts[depth]) if len(parts) > depth else entry
            for entry, parts in zip(entries, folders, strict=True)
        ]
    return Listing(entries, skipped)


def _class_depth(root: Path, folders: Sequence[list[str]]) -> int:
    """How many wrappers, such as `amazon/images/`, lie above the class folders."""
    depth = 0
    while below := [parts for parts in folders if len(parts) > depth]:
        names = sorted({parts[depth] for parts in below})
        nested = [len(parts) > depth + 1 for parts in below]
        splits = all(name.lower() in _SPLITS for name in names)
        if splits and len(names) > 1 and any(nested):
            example = root.joinpath(*below[0][:depth], names[0])
            raise UserError(
                f"{example.parent} holds the splits {', '.join(names)} rather than classes. "
                f"Give one of them, such as {example}."
            )
        only_wraps = len(names) == 1 and (all(nested) or is_container(names[0]))
        if not (splits or only_wraps):
            break
        depth += 1
    return depth
