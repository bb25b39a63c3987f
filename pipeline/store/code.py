"""The hash of the code that a stage imports. A stage depends on that file, and on no source."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from pcam.hashing import digest, file_hash
from pcam.imports import RootsOf, find_file, import_closure

from . import layout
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
        paths = import_closure(modules, own_roots)
        packages = [path.parent for path in paths if path.name == "__init__.py"]
        beside = (file.relative_to(ROOT) for each in packages for file in (ROOT / each).iterdir())
        paths |= {path for path in beside if path.suffix in _DATA_SUFFIXES}
        files = file_hashes(paths, own_roots)
        return cls(hash=digest(files), files=files)


def own_roots(package: str) -> list[Path]:
    return [ROOT] if package in ("pcam", "pipeline") else []


def file_hashes(paths: Iterable[Path], roots_of: RootsOf) -> dict[str, str]:
    """Files that are gone are left out."""
    files = {path: find_file(path, roots_of) for path in sorted(paths)}
    return {path.as_posix(): file_hash(file) for path, file in files.items() if file}


def edited_files(recorded: Mapping[str, str], roots_of: RootsOf) -> list[str]:
    now = file_hashes(map(Path, recorded), roots_of)
    return [name for name, before in recorded.items() if now.get(name) != before]
