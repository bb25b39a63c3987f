"""Walking a folder for images."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pcam.catalog.entries import Entry, Skipped
from pcam.catalog.filetypes import is_image
from pcam.catalog.masks import Masks
from pcam.errors import UserError

MAX_DEPTH = 100
NOT_AN_IMAGE = "not an image"

_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__"}
# Sorting a whole folder would take memory in proportion to its size.
_SORTED_AT_ONCE = 50_000


def walk(root: Path) -> Iterator[Entry | Skipped]:
    """Every image below `root`, unlabelled, and every other visible file with a reason."""
    real_root, masks = root.resolve(), Masks(root)
    # Links can lead to one folder in millions of ways.
    seen_elsewhere: set[Path] = set()

    def visit(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[Entry | Skipped]:
        check_depth(root, prefix.count("/"))
        real = folder.resolve()
        if real in above:
            yield Skipped(prefix, "link back to a folder above it")
            return
        is_inside = _is_visible_in(real_root, real)
        if real in seen_elsewhere or (prefix and is_inside and folder.is_symlink()):
            yield Skipped(prefix, "link to a folder that is already listed")
            return
        if not is_inside:
            seen_elsewhere.add(real)
        empty = True
        for child in _children(folder):
            empty = False
            name, path = prefix + child.name, folder / child.name
            printable = name.encode(errors="backslashreplace").decode()
            try:
                if printable != name:  # no table or JSON file could hold it
                    yield Skipped(printable, "name is not valid UTF-8")
                elif child.is_dir():
                    yield from visit(path, name + "/", above | {real, *real.parents})
                elif child.is_file() and is_image(path):
                    is_mask = masks.is_mask(name)
                    yield Skipped(name, "mask of another image") if is_mask else Entry(path, name)
                else:
                    yield Skipped(name, NOT_AN_IMAGE if path.exists() else "broken link")
            except OSError as error:
                yield Skipped(name, (error.strerror or "unreadable").lower())
        if empty and prefix:
            yield Skipped(prefix, "empty folder")

    return visit(root, "", frozenset())


def check_depth(root: Path, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise UserError(
            f"The folders in {root} are nested beyond the limit of {MAX_DEPTH} levels. Remove "
            "the deep ones, or move their images up."
        )


def _children(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as scan:
        visible = (child for child in scan if not is_hidden(child.name))
        while batch := sorted(islice(visible, _SORTED_AT_ONCE), key=lambda child: child.name):
            yield from batch


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def _is_visible_in(root: Path, path: Path) -> bool:
    return path.is_relative_to(root) and not any(map(is_hidden, path.relative_to(root).parts))
