"""Finding the files that a list names, wherever the list was written."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pcam.catalog.names import spelling_key

_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:/|file:/")
_PARENTS_TRIED = 3
_SAMPLE = 40


@dataclass(frozen=True)
class _Anchor:
    """A way to read listed paths: drop their first folders, and start from `base`."""

    base: Path
    dropped: int = 0
    without_images_folder: bool = False

    def find(self, name: str) -> Path | None:
        parts = _parts(name)[self.dropped :]
        if self.without_images_folder:
            parts = [part for part in parts if part != "images"]
        return _existing(self.base, "/".join(parts))


def locate(list_path: Path, names: Sequence[str]) -> list[Path | None]:
    """The file for each name, or None.

    All relative names are read in one way, and so are all foreign absolute ones. File names
    repeat across classes and domains, so a search for each would find the wrong image.
    """
    found = [_existing(Path(), name) if name.startswith("/") else None for name in names]
    for absolute in (False, True):
        pending = [
            at
            for at, name in enumerate(names)
            if found[at] is None and bool(_ABSOLUTE.match(name)) == absolute
        ]
        # Where other absolute paths exist, the list is local and these files are just missing.
        if not pending or (absolute and _any_local(names, found)):
            continue
        sample = [names[at] for at in pending[:: max(1, len(pending) // _SAMPLE)]]
        anchor = _best_anchor(_anchors(list_path, sample, absolute), sample)
        for at in pending:
            found[at] = anchor.find(names[at])
    return found


def _any_local(names: Sequence[str], found: Sequence[Path | None]) -> bool:
    return any(path and name.startswith("/") for name, path in zip(names, found, strict=True))


def _best_anchor(anchors: Iterator[_Anchor], sample: Sequence[str]) -> _Anchor:
    hits = {}
    for anchor in anchors:
        hits[anchor] = sum(anchor.find(name) is not None for name in sample)
        if 2 * hits[anchor] > len(sample):
            return anchor
    return max(hits, key=hits.__getitem__)


def _anchors(list_path: Path, sample: Sequence[str], absolute: bool) -> Iterator[_Anchor]:
    """Likeliest first."""
    homes = list(dict.fromkeys([list_path.parent, list_path.resolve().parent]))
    bases = [base for home in homes for base in (home, *home.parents[:_PARENTS_TRIED])]
    beside = [home / name for home in homes for name in ("images", list_path.stem)]
    if absolute:
        yield _Anchor(Path.home(), dropped=1) if sample[0].startswith("~") else _Anchor(homes[0])
        depth = max(len(_parts(name)) for name in sample)
        for dropped in range(1, depth):
            # A bare file name far from the list would match by chance.
            near = homes if dropped == depth - 1 else bases
            yield from (_Anchor(base, dropped) for base in near + beside)
        return
    yield from (_Anchor(base) for base in bases + beside)
    yield from (_Anchor(base, without_images_folder=True) for base in bases)
    # The domain's folder under another spelling, as `Real World` for `Real_World`.
    domain = spelling_key("".join(_parts(sample[-1])[:1]))
    for base in bases:
        if os.access(base, os.R_OK):
            respelt = [child for child in base.iterdir() if spelling_key(child.name) == domain]
            yield from (_Anchor(folder, dropped=1) for folder in sorted(respelt))


def _parts(name: str) -> list[str]:
    return [part for part in name.split("/") if part not in ("", ".")]


def _existing(base: Path, name: str) -> Path | None:
    # macOS decomposes accents in file names, and editors compose them.
    for spelling in (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))):
        path = base / spelling
        if os.path.isfile(path):  # noqa: PTH113  Path.is_file raises on an overlong name
            return path.parent.resolve() / path.name if ".." in name else path
    return None
