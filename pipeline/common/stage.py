"""A running stage, which remembers what it reads.

DVC hashes dependencies after a stage has run. Were one edited meanwhile, the old result would be
cached under the new value, so the stage fails instead.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pcam.errors import UserError

from .params import lookup, read_params

PIPELINE = Path(__file__).absolute().parents[1]
CODE = PIPELINE.parent
_TEMPLATES = ("markup/*.jinja", "markup/*.css", "presets/*.template", "presets/*.yaml")


class Stage:
    def __init__(self) -> None:
        self.params = read_params()
        """All of params.yaml, for settings that cannot change a result."""
        self._used: dict[str, Any] = {}
        self._inputs: dict[Path, str] = {}
        sources = [*(CODE / "pcam").rglob("*.py"), *PIPELINE.rglob("*.py")]
        self._templates = [path for pattern in _TEMPLATES for path in PIPELINE.glob(pattern)]
        self._code = {path: file_hash(path) for path in (*sources, *self._templates)}

    def param(self, key: str) -> Any:
        self._used[key] = lookup(self.params, key)
        return self._used[key]

    def input(self, path: Path) -> Path:
        self._inputs.setdefault(path, stat_signature(path))
        return path

    def code_hash(self, name: str) -> str | None:
        return self._code.get(CODE / name)

    def fingerprint(self, *identity: object) -> str:
        """A digest of the parameters, inputs and code that the stage has read so far."""
        inputs = [file_hash(file) for path in sorted(self._inputs) for file in files_under(path)]
        code = [self._code[path] for path in self._imported()]
        return digest([identity, self._used, inputs, code])

    def verify(self) -> None:
        now = read_params()
        changed = [f"'{key}'" for key, value in self._used.items() if lookup(now, key) != value]
        changed += [str(p) for p, before in self._inputs.items() if stat_signature(p) != before]
        changed += [
            str(path.relative_to(CODE))
            for path in self._imported()
            if not path.exists() or file_hash(path) != self._code[path]
        ]
        if changed:
            raise UserError(
                f"{', '.join(changed)} changed while the stage ran, so its result is not cached. "
                "Run again."
            )

    def _imported(self) -> list[Path]:
        names = [name for name in sys.modules if name.split(".")[0] in ("pcam", "pipeline")]
        files = {Path(sys.modules[name].__file__ or "").absolute() for name in names}
        files |= {path for path in self._templates if path.with_name("__init__.py") in files}
        return sorted(files & self._code.keys())


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
