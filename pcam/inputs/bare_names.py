"""Finding files that a list names without their folder, or without their extension."""

import os
import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pcam.errors import UserError
from pcam.inputs.class_folders import split_of
from pcam.inputs.filetypes import has_image_suffix
from pcam.inputs.walk import is_hidden

_LEVELS = 4
_MOST_FOLDERS = 20_000

Matches = dict[str, list[str]]
"""The files that each name fits, by their paths from one folder."""


class ImagesBelow:
    """The images in and below a list's folder, and in a folder `images` beside that one."""

    def __init__(self, list_path: Path) -> None:
        self._list, self._home = list_path, list_path.parent
        self.used: list[Path] = []
        """The folders in which `find` has found images."""

    def count(self, names: Sequence[str]) -> int:
        return len({name for matches in self._matches(names).values() for name in matches})

    def has(self, name: str) -> bool:
        """Whether any image has this name or stem, in whichever folder."""
        return _composed(name).rpartition("/")[2] in self._names

    def find(self, names: Sequence[str], within: Path | None = None) -> dict[str, Path]:
        """In the folder `within`, or else in those that fit best."""
        folders = self._matches(names)
        if within is not None:
            chosen = [within] * (within in folders)
        else:
            chosen = self.used = self._choose(folders) if folders else []
        return {
            name: self._only(folder, name, files)
            for folder in chosen
            for name, files in folders[folder].items()
        }

    def _choose(self, folders: dict[Path, Matches]) -> list[Path]:
        """Splits and domains number their files alike, so a missing file has namesakes."""
        places = Counter(name for matches in folders.values() for name in matches)
        ranked = sorted(folders, key=lambda folder: -len(folders[folder]))
        best, others = ranked[0], ranked[1:]
        has_most = [folder for folder in ranked if 2 * len(folders[folder]) > len(places)]
        if max(places.values()) == 1:
            strays = (each for each in others if has_most and self._is_apart(each, best, folders))
            return sorted(set(ranked) - set(strays))
        tied = [folder for folder in has_most if len(folders[folder]) == len(folders[best])]
        for usual in (self._home, self._home / "images", self._home / self._list.stem):
            if usual in has_most:
                return [usual]
        if len(tied) == 1 and (own := [each for each in ranked if self._is_own_split(each)]):
            return own[:1]
        if len(tied) == 1 and (len(has_most) == 1 or self._listed_share(best, folders) == 1):
            return [best]
        raise self._two_folders(folders, places)

    def _is_apart(self, folder: Path, main: Path, folders: dict[Path, Matches]) -> bool:
        """Whether it is no further part of the set that lies mostly in `main`."""
        if self._is_own_split(main) and not self._is_own_split(folder):
            return True
        is_whole = self._listed_share(main, folders) >= 0.9
        return is_whole and self._listed_share(folder, folders) <= 0.5

    def _is_own_split(self, folder: Path) -> bool:
        kind, parts = split_of(self._list.stem)[0], Path(os.path.relpath(folder, self._home)).parts
        return kind is not None and any(split_of(part)[0] == kind for part in parts)

    def _listed_share(self, folder: Path, folders: dict[Path, Matches]) -> float:
        files = [folder / each[0] for each in folders[folder].values()]
        return len(files) / sum(self._sizes[each] for each in {file.parent for file in files})

    def _two_folders(self, folders: dict[Path, Matches], places: Counter[str]) -> UserError:
        ranked = sorted(folders, key=lambda folder: -len(folders[folder]))
        name = next(name for folder in ranked for name in folders[folder] if places[name] > 1)
        first, second, *_ = (folder for folder in ranked if name in folders[folder])
        return UserError(
            f"The images of {self._list}, such as {name}, could be those in {first} or those in "
            f"{second}. Move it into the right folder, or write the folder before each name."
        )

    def _only(self, folder: Path, name: str, files: list[str]) -> Path:
        if len(files) > 1:
            raise UserError(
                f"{self._list} names {name}, which could be {folder / files[0]} or "
                f"{folder / files[1]}. Write the extensions in the list, or move one kind away."
            )
        return folder / files[0]

    def _matches(self, names: Sequence[str]) -> dict[Path, Matches]:
        wanted = defaultdict(list)
        for name in dict.fromkeys(names):
            wanted[_composed(name).removeprefix("./")].append(name)
        depths = {name.count("/") for name in wanted}
        found: dict[Path, Matches] = {}
        for folder, levels, files in self._folders:
            for depth in (depth for depth in depths if depth <= levels):
                base = folder.parents[depth - 1] if depth else folder
                prefix = "".join(f"{part}/" for part in folder.relative_to(base).parts)
                for file in files:
                    whole = _composed(prefix + file)
                    for name in wanted.get(whole) or wanted.get(whole.rpartition(".")[0]) or []:
                        found.setdefault(base, {}).setdefault(name, []).append(prefix + file)
        return found

    @cached_property
    def _names(self) -> set[str]:
        whole = {_composed(file) for _, _, files in self._folders for file in files}
        return whole | {name.rpartition(".")[0] for name in whole}

    @cached_property
    def _sizes(self) -> dict[Path, int]:
        return {folder: len(files) for folder, _, files in self._folders}

    @cached_property
    def _folders(self) -> list[tuple[Path, int, list[str]]]:
        return list(self._scan())

    def _scan(self) -> Iterator[tuple[Path, int, list[str]]]:
        """The nearest first, each with its level and its images, and none twice."""
        waiting, seen = deque([(self._home, 0), (self._home.parent / "images", 1)]), set[Path]()
        while waiting and len(seen) < _MOST_FOLDERS:
            folder, level = waiting.popleft()
            with suppress(OSError, RuntimeError):  # unreadable, or a loop of links
                if (real := folder.resolve()) in seen:
                    continue
                seen.add(real)
                with os.scandir(folder) as scan:
                    is_folder = {c.name: c.is_dir() for c in scan if not is_hidden(c.name)}
                names = sorted(is_folder)
                if level < _LEVELS:
                    waiting += [(folder / name, level + 1) for name in names if is_folder[name]]
                yield folder, level, [n for n in names if not is_folder[n] and has_image_suffix(n)]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
