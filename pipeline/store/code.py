"""The hash of the code that a stage imports. A stage depends on that file, and on no source."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from pcam.hashing import digest, file_hash

from . import layout
from .imports import RootOf, import_closure
from .record import Record

ROOT = Path(__file__).absolute().parents[2]
"""In a stage, this holds `pcam` and `pipeline`."""
_DATA_SUFFIXES = (".css", ".jinja", ".template")


class CodeHash(Record):
    hash: str
    files: dict[str, str]

    @staticmethod
    def file(stage: str) -> Path:
        return layout.CODE_HASHES / f"{stage}.json"

    @classmethod
    def of(cls, modules: Iterable[str]) -> Self:
        """A package's templates count as its code."""
        paths = import_closure(modules, own_root)
        packages = [path.parent for path in paths if path.name == "__init__.py"]
        beside = (file.relative_to(ROOT) for each in packages for file in (ROOT / each).iterdir())
        paths |= {path for path in beside if path.suffix in _DATA_SUFFIXES}
        files = file_hashes(paths, own_root)
        return cls(hash=digest(files), files=files)


def own_root(package: str) -> Path | None:
    return ROOT if package in ("pcam", "pipeline") else None


def file_hashes(paths: Iterable[Path], root_of: RootOf) -> dict[str, str]:
    """Files that are gone are left out."""
    roots = {path: root_of(Path(path.parts[0]).stem) for path in sorted(paths)}
    there = {path: root / path for path, root in roots.items() if root and (root / path).is_file()}
    return {path.as_posix(): file_hash(file) for path, file in there.items()}


def edited_files(recorded: Mapping[str, str], root_of: RootOf) -> list[str]:
    now = file_hashes(map(Path, recorded), root_of)
    return [name for name, before in recorded.items() if now.get(name) != before]
