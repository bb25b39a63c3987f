"""Walking a folder for images, apart from the segmentation masks that lie beside them."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

from pcam.data.images import decode_image, read_bytes
from pcam.errors import ImageError, UserError
from pcam.inputs.entries import Entry, Skipped
from pcam.inputs.filetypes import has_image_suffix, is_image
from pcam.inputs.names import is_container

MAX_DEPTH = 100
NOT_AN_IMAGE = "not an image"

_SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "__pycache__"}
# Sorting a whole folder would take memory in proportion to its size.
_SORTED_AT_ONCE = 50_000
_WORD = r"(?:masks?|seg|segmentations?|gt|ground[ _-]?truth|labels?|annotations?)"
_IN_FILE_NAME = re.compile(rf"[ _.-]{_WORD}(?:[ _-]?\d+)?$|^{_WORD}[ _.-]", re.IGNORECASE)
_FOLDER_NAME = re.compile(_WORD, re.IGNORECASE)
_LEVELS_OF_A_MASK, _SHARE_AT_THOSE = 4, 0.95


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


class Masks:
    """For one walk, during which it remembers the folders that it has looked into."""

    def __init__(self, root: Path) -> None:
        self._root, self._children = root, lru_cache(maxsize=16)(_stems_and_containers)

    def is_mask(self, name: str) -> bool:
        """By its name and its pixels, since `1_mask.jpg` may as well show a masked face."""
        *folders, file = name.split("/")
        own = file.rpartition(".")[0]
        stem = _IN_FILE_NAME.sub("", own)
        places = list(self._parallel(folders))
        if stem != own:
            places.append(self._root.joinpath(*folders))
        has_image = any(stem in self._children(place)[0] for place in places)
        return has_image and _is_flat(self._root / name)

    def _parallel(self, folders: list[str]) -> Iterator[Path]:
        """For `cat/masks`, these are `cat` and `cat/images`."""
        for at, folder in enumerate(folders):
            if _FOLDER_NAME.fullmatch(folder):
                above = self._root.joinpath(*folders[:at])
                for beside in ("", *self._children(above)[1]):
                    yield above.joinpath(beside, *folders[at + 1 :])


def _stems_and_containers(folder: Path) -> tuple[set[str], list[str]]:
    """The stems of its images, and the folders whose names say only that they hold images."""
    names = [child.name for child in folder.iterdir()] if folder.is_dir() else []
    stems = {name.rpartition(".")[0] for name in names if has_image_suffix(name)}
    return stems, [name for name in names if "." not in name and is_container(name)]


def _is_flat(path: Path) -> bool:
    try:
        counts = decode_image(read_bytes(path), path.name).convert("L").histogram()
    except ImageError:
        return False
    # In coarse levels, which a JPEG's ripples stay within.
    levels = sorted(sum(counts[at : at + 8]) for at in range(0, 256, 8))
    return sum(levels[-_LEVELS_OF_A_MASK:]) >= _SHARE_AT_THOSE * sum(levels)
