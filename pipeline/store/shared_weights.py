"""Keeps one copy of a workspace's weights, by hard links into DVC's cache where those work.

A file in the cache is read-only and never rewritten, and a hard link outlives its removal. So
neither a later run nor `dvc gc` can touch a linked file.
"""

import filecmp
import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from pcam.files import replacing

from . import layout

_WEIGHTS = (layout.BACKBONE_WEIGHTS, layout.MODEL_WEIGHTS)


def link_or_copy(weights: Path, destination: Path, workspace: Path | None = None) -> None:
    # Never written in place, as an earlier link may lie there.
    with replacing(destination) as draft:
        try:
            draft.hardlink_to(_in_cache(weights, workspace or layout.home()))
        except OSError:  # the cache lacks it, or lies elsewhere
            shutil.copyfile(weights, draft)


def link_outputs(workspace: Path) -> None:
    """DVC's own hard links would make every output read-only, and reports too."""
    for path in (each for name in _WEIGHTS for each in (workspace / layout.OUT).rglob(name)):
        if path.stat().st_nlink == 1 and not path.is_symlink():
            with suppress(OSError), replacing(path) as draft:
                draft.hardlink_to(_in_cache(path, workspace))


def _in_cache(weights: Path, workspace: Path) -> Path:
    with weights.open("rb") as file:
        name = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    cached = workspace / ".dvc/cache/files/md5" / name[:2] / name[2:]
    if not filecmp.cmp(cached, weights, shallow=False):
        raise FileNotFoundError(cached)
    return cached
