"""pcam's own files: each is written whole or not at all, and carries its format's version."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pcam.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the place of `path` only if the block succeeds.

    Files that the block puts beside the draft move too, as ONNX keeps large weights apart.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder, path.name)
        yield draft
        for file in sorted(Path(folder).iterdir(), key=lambda file: file == draft):
            with file.open("rb") as content:
                os.fsync(content.fileno())
            file.replace(path.with_name(file.name))


def cache_folder() -> Path:
    """Where pcam keeps what it can make again. All workspaces of a user share the place."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pcam")
    return Path(os.environ.get("PCAM_CACHE_DIR") or usual)


def check_version(found: object, supported: int, what: object) -> None:
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise UserError(f"{what} has no valid format_version. Was it written by pcam?")
    if found > supported:
        raise UserError(
            f"{what} has format_version {found}, and this pcam reads up to {supported}. "
            "Upgrade pcam."
        )


def write_json(path: Path, content: Mapping[str, Any], version: int = 1) -> None:
    text = json.dumps({"format_version": version, **content}, indent=2, ensure_ascii=False)
    with replacing(path) as draft:
        # A file name that is not UTF-8 holds surrogates, which this turns into JSON's escapes.
        draft.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def read_json(path: Path, version: int = 1) -> dict[str, Any]:
    """The content of a file from `write_json`, less its version."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, RecursionError, ValueError) as error:
        raise UserError(f"Cannot read {path}: {error}. Restore the file.") from None
    found = content.pop("format_version", None) if isinstance(content, dict) else None
    check_version(found, version, path)
    return content
