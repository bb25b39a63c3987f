"""A running stage, which remembers what it reads.

DVC hashes dependencies after a stage has run. Were one edited meanwhile, the old result would be
cached under the new value, so the stage fails instead.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pcam.errors import UserError
from pcam.hashing import digest, file_hash
from pcam.imports import RootsOf

from .code import edited_files, own_roots
from .params import lookup, read_params


class Stage:
    def __init__(self) -> None:
        self.params = read_params()
        """All of params.yaml, for settings that cannot change a result."""
        self._used: dict[str, Any] = {}
        self._inputs: dict[Path, str] = {}
        self._code: list[tuple[Mapping[str, str], RootsOf]] = []

    def param(self, key: str) -> Any:
        self._used[key] = lookup(self.params, key)
        return self._used[key]

    def input(self, path: Path) -> Path:
        self._inputs.setdefault(path, stat_signature(path))
        return path

    def code(
        self, hashes: Mapping[str, str], roots_of: RootsOf = own_roots, remedy: str = ""
    ) -> None:
        """Call it before importing these files, with the hashes that the cache knows them by."""
        if edited := edited_files(hashes, roots_of):
            raise UserError(f"{', '.join(edited)} changed since it was hashed. {remedy}Run again.")
        self._code.append((hashes, roots_of))

    def fingerprint(self, *identity: object) -> str:
        """A digest of the parameters, inputs and code that the stage has read so far."""
        inputs = [file_hash(file) for path in sorted(self._inputs) for file in files_under(path)]
        return digest([identity, self._used, inputs, [hashes for hashes, _ in self._code]])

    def verify(self) -> None:
        now = read_params()
        changed = [f"'{key}'" for key, value in self._used.items() if lookup(now, key) != value]
        changed += [str(p) for p, before in self._inputs.items() if stat_signature(p) != before]
        changed += [name for code in self._code for name in edited_files(*code)]
        if changed:
            raise UserError(
                f"{', '.join(dict.fromkeys(changed))} changed while the stage ran, so its result "
                "is not cached. Run again."
            )


def files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders.sort()
        yield from (Path(folder, name) for name in sorted(names))


def stat_signature(*paths: Path) -> str:
    """Changes with any file's name, size or time, without reading the files."""
    signature = hashlib.sha256()
    for file in (file for path in paths for file in files_under(path)):
        try:
            status = file.stat()
            signature.update(os.fsencode(f"{file}\0{status.st_size}\0{status.st_mtime_ns}\0"))
        except OSError:
            signature.update(os.fsencode(f"{file}\0missing\0"))
    return signature.hexdigest()
