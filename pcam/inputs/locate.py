"""Finding the files that a list names, wherever the list was written."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from pcam.data.packed import table_of
from pcam.errors import quoted
from pcam.inputs.bare_names import ImagesBelow
from pcam.inputs.filetypes import has_image_suffix
from pcam.inputs.names import spelling_key
from pcam.inputs.walk import is_hidden

_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:/|file:/")
_ADDRESS = re.compile(r".*/local-files/\?d=(.+)|(?:https?|s3|gs)://[^/]+/([^?]+).*")
_UPLOADS = "/data/upload/"
_PARENTS_TRIED = 3
_SAMPLE = 40


@dataclass(frozen=True)
class _Anchor:
    """A way to read listed paths: drop their first folders, and start from `base`."""

    base: Path
    dropped: int = 0
    without_images_folder: bool = False

    def find(self, name: str) -> Path | None:
        return _existing(self.base, "/".join(self._rest(name)))

    def has_folder_of(self, name: str) -> bool:
        """Whether the listed folder is here with other images, so that this one is just missing."""
        folders = self._rest(name)[:-1]
        return bool(folders and _images_in(self.base.joinpath(*folders)))

    def _rest(self, name: str) -> list[str]:
        parts = _parts(name)[self.dropped :]
        return [part for part in parts if part != "images"] if self.without_images_folder else parts


_ROOT = _Anchor(Path("/"))


class Locator:
    def __init__(self, list_path: Path) -> None:
        self._list, self._below = list_path, ImagesBelow(list_path)

    @property
    def notes(self) -> list[str]:
        """A folder that was searched for is named, as another domain may use the same names."""
        folders = [os.path.relpath(each, self._list.parent) for each in self._below.used]
        if folders in ([], ["."]):
            return []
        return [f"The images of {self._list.name} are taken from {quoted(folders, 3)}."]

    def may_find(self, name: str) -> bool:
        return self._below.has(name) or self._count([name], absolute=False) > 0

    def finds_most(self, names: Sequence[str]) -> bool:
        sample = [name.replace("\\", "/") for name in _sample(names)]
        hits = self._count(sample, bool(_ABSOLUTE.match(sample[0]))) if sample else 0
        return 2 * hits > len(sample) or 2 * self._below.count(sample) > len(set(sample))

    def locate(self, listed: Sequence[str]) -> list[Path | None]:
        """The file for each name, or None.

        All relative names are read in one way, and so are all absolute ones. File names repeat
        across classes and domains, so a search for each would find the wrong image.
        """
        names = [_path_in(name) for name in listed]
        found: list[Path | None] = [None] * len(names)
        for absolute in (False, True):
            rows = [at for at, n in enumerate(names) if bool(_ABSOLUTE.match(n)) == absolute]
            files = self._in_one_way([names[at] for at in rows], absolute) if rows else []
            for at, file in zip(rows, files, strict=True):
                found[at] = file
        return found

    def _in_one_way(self, names: list[str], absolute: bool) -> list[Path | None]:
        # Of a long local list, only a few files may be left.
        if absolute and any(map(_ROOT.find, _sample(names, 1000))):
            return list(map(_ROOT.find, names))
        anchor = self._anchor(_sample(names), absolute)
        # Label Studio gives each upload a name of its own, so its folder can be any.
        if anchor is None or all(name.startswith(_UPLOADS) for name in names):
            bare = [n.rpartition("/")[2] if n.startswith(_UPLOADS) else n for n in names]
            if (below := self._below.find(bare)) or anchor is None:
                return list(map(below.get, bare))
        found = list(map(anchor.find, names))
        if absolute:
            return _moved_together(anchor, names, found)
        ids = [n for n, file in zip(names, found, strict=True) if not (file or has_image_suffix(n))]
        below = self._below.find(ids, within=anchor.base) if ids else {}
        return [file or below.get(name) for name, file in zip(names, found, strict=True)]

    def _anchor(self, sample: Sequence[str], absolute: bool) -> _Anchor | None:
        """The likeliest that fits at all. A later one that has more names may hold other images."""
        one_a_folder = {name.rpartition("/")[0]: name for name in sample}.values()
        for anchor in _anchors(self._list, sample, absolute):
            if any(map(anchor.find, sample)) or any(map(anchor.has_folder_of, one_a_folder)):
                return anchor
        return None

    def _count(self, sample: Sequence[str], absolute: bool) -> int:
        anchor = self._anchor(sample, absolute)
        return sum(anchor.find(name) is not None for name in sample) if anchor else 0


def _moved_together(
    anchor: _Anchor, names: Sequence[str], found: Sequence[Path | None]
) -> list[Path | None]:
    """Another machine's files count as found only if one folder of it has come here."""
    origins = [tuple(_parts(name)[: anchor.dropped]) for name in names]
    counts = Counter(origin for origin, file in zip(origins, found, strict=True) if file)
    origin = max(counts, key=counts.__getitem__, default=())
    files = [file if each == origin else None for each, file in zip(origins, found, strict=True)]
    # Bare file names match by chance, unless they are just those of the folder.
    is_bare = origin and all(len(_parts(name)) <= anchor.dropped + 1 for name in names)
    if is_bare and not _images_in(anchor.base) <= {file.name for file in files if file}:
        return [None] * len(names)
    return files


def _images_in(folder: Path) -> set[str]:
    try:
        names = (child.name for child in folder.iterdir())
        return {name for name in names if has_image_suffix(name) and not is_hidden(name)}
    except (OSError, ValueError):
        return set()


def _sample(names: Sequence[str], count: int = _SAMPLE) -> Sequence[str]:
    return names[:: max(1, len(names) // count)]


def _path_in(name: str) -> str:
    """Of an address, such as a labelling tool writes. Nothing is ever fetched."""
    if ("://" in name or "?d=" in name) and (address := _ADDRESS.fullmatch(name)):
        return "/" + unquote(address[1] or address[2])
    return name


def _anchors(list_path: Path, sample: Sequence[str], absolute: bool) -> Iterator[_Anchor]:
    """Likeliest first."""
    homes = list(dict.fromkeys([list_path.parent, list_path.resolve().parent]))
    bases = [base for home in homes for base in (home, *home.parents[:_PARENTS_TRIED])]
    beside = [home / name for home in homes for name in ("images", list_path.stem)]
    if absolute:
        yield _Anchor(Path.home(), dropped=1) if sample[0].startswith("~") else _ROOT
        depth = max(len(_parts(name)) for name in sample)
        for dropped in range(depth):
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
    spellings = name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)
    for spelling in dict.fromkeys(spellings):
        path = base / spelling
        # Path.is_file raises on an overlong name.
        if os.path.isfile(path) or table_of(path):  # noqa: PTH113
            return path.parent.resolve() / path.name if ".." in name else path
    return None
