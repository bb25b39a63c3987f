"""Completes the copy in which `dvc exp run --temp` or `--queue` runs. Elsewhere it does nothing.

The copy holds only what Git tracks. This stage's output is neither tracked nor cached, so that
every copy runs it.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from pcam.errors import UserError
from pcam.files import write_json

from ..config.watching import check_watched, path_out_of_workspace
from ..store import layout
from ..store.stage import Stage

_OWN: tuple[str | Path, ...] = (
    ".dvc",
    ".git",
    ".venv",
    "dvc.lock",
    "mlflow.db",
    layout.STATE,
    layout.OUT,
    layout.REPORTS,
)


def run(stage: Stage) -> None:
    workspace = layout.home()
    if Path.cwd().is_relative_to(workspace.resolve() / ".dvc/tmp/exps"):
        check_watched(stage.params)
        if path := path_out_of_workspace(stage.params):
            raise UserError(
                f"An experiment's copy cannot follow {path} out of the workspace. Write its "
                "absolute path in params.yaml."
            )
        apart = [*_OWN, *["data/digits"] * bool(stage.params.get("embedded"))]
        if layout.is_checkout(workspace):
            apart += ["pcam", "pipeline"]
        else:
            layout.STATE.mkdir(exist_ok=True)
            layout.CODE.unlink(missing_ok=True)
            layout.CODE.symlink_to(workspace / layout.CODE)
        linked = list(_link(workspace, Path(), set(map(Path, apart))))
        Path(".git/info/exclude").write_bytes(b"".join(b"/%s\n" % bytes(each) for each in linked))
    write_json(layout.LINKED, {})


def _link(workspace: Path, at: Path, apart: Collection[Path]) -> Iterator[Path]:
    """All that the copy lacks."""
    for name in (at / child.name for child in (workspace / at).iterdir()):
        origin = workspace / name
        if name in apart or name.is_symlink() or not origin.exists():
            continue
        if origin.is_dir() and (name.is_dir() or any(name in path.parents for path in apart)):
            name.mkdir(exist_ok=True)
            yield from _link(workspace, name, apart)
        elif not name.exists():
            _borrow(origin, name)
            yield name


def _borrow(origin: Path, name: Path) -> None:
    """DVC may commit a symbolic link to a file, and `dvc exp apply` would put it in its place."""
    if origin.is_dir():
        name.symlink_to(origin)
    elif origin.is_file():
        try:
            os.link(origin.resolve(), name)
        except OSError:
            shutil.copy2(origin, name)
