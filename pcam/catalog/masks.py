"""Telling segmentation masks from the images that they lie beside."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from pcam.catalog.filetypes import has_image_suffix
from pcam.catalog.names import is_container
from pcam.data.images import ImageError, decode_image, read_bytes

_WORD = r"(?:masks?|seg|segmentations?|gt|ground[ _-]?truth|labels?|annotations?)"
_IN_FILE_NAME = re.compile(rf"[ _.-]{_WORD}(?:[ _-]?\d+)?$|^{_WORD}[ _.-]", re.IGNORECASE)
_FOLDER_NAME = re.compile(_WORD, re.IGNORECASE)
_LEVELS_OF_A_MASK, _SHARE_AT_THOSE = 4, 0.95


class Masks:
    """For one walk, during which it remembers the folders that it has looked into."""

    def __init__(self, root: Path) -> None:
        self._root, self._children = root, lru_cache(maxsize=16)(_children)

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


def _children(folder: Path) -> tuple[set[str], list[str]]:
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
