"""Making and claiming a workspace, without losing anything that the user has there."""

import logging
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

import pcam
from pcam.errors import UserError
from pcam.files import replacing

from ..process.dvc_state import dvc_is_running
from ..store import layout
from .repository import start_repository
from .templates import LAUNCHER, TEMPLATES, keep_copy, write_template

_PACKAGE = Path(__file__).absolute().parents[1]
_REPORTS = ("details.csv", "index.html", "metrics.json", "results.csv", "summary.txt")
_REPORT_FOLDERS = ("curves", "tables", "tasks")
_OUTPUTS = ("out", "data/digits", *(f"reports/{name}" for name in (*_REPORTS, *_REPORT_FOLDERS)))
_IGNORED = {
    ".gitignore": [
        f"/{n}" for n in (".pcam", "dvc_plots", "earlier", "mlartifacts", "mlflow.db*", *_OUTPUTS)
    ],
    ".dvcignore": ["__pycache__"],
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
}
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


log = logging.getLogger(__name__)


def refuse_clashes(folder: Path) -> None:
    """DVC deletes whatever lies where a stage writes."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give a folder for the workspace.")
    dag = folder / "dvc.yaml"
    if dag.is_file() and LAUNCHER in dag.read_text("utf-8", "replace"):
        return
    for name in ("dvc.yaml", *_OUTPUTS):
        if (folder / name).exists():
            raise UserError(
                f"{folder / name} is not pcam's, and would be overwritten. Move it, or choose "
                "another folder for the workspace."
            )


def set_up(folder: Path, params_text: str) -> None:
    """Safe to repeat. Every change to a file that was there is reported."""
    refuse_clashes(folder)
    for name in ("data", "reports", ".dvc", layout.STATE):
        (folder / name).mkdir(parents=True, exist_ok=True)
    if not layout.is_checkout(folder):
        for name in TEMPLATES:
            write_template(folder / name)
        for name, lines in _IGNORED.items():
            _add_lines(folder / name, lines)
        _link_code(folder)
    if not (folder / ".dvc/config").exists():
        (folder / ".dvc/config").write_text(_DVC_CONFIG)
    _write_params(folder / layout.PARAMS, params_text)
    if not (folder / ".git").exists():
        start_repository(folder, (*TEMPLATES, *_IGNORED, ".dvc/config", layout.PARAMS.name))


def _add_lines(path: Path, lines: list[str]) -> None:
    text = path.read_text("utf-8", "replace") if path.exists() else ""
    missing = [line for line in lines if line not in text.splitlines()]
    if missing:
        if text:
            log.info("Adding pcam's lines to %s.", path)
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" * bool(re.search(r"[^\n]\Z", text)) + "\n".join(missing) + "\n")


def _link_code(folder: Path) -> None:
    """Stages depend on the installed code through links, which keeps dvc.lock portable."""
    (folder / layout.CODE).mkdir(exist_ok=True)
    for name, package in (("pcam", Path(pcam.__file__).absolute().parent), ("pipeline", _PACKAGE)):
        link = folder / layout.CODE / name
        if link.is_dir() and not link.is_symlink():  # a copied workspace may hold copies
            shutil.rmtree(link)
        if not link.is_symlink() or link.readlink() != package:
            link.unlink(missing_ok=True)
            link.symlink_to(package, target_is_directory=True)
    (folder / layout.STATE / "python").write_text(sys.executable + "\n", encoding="utf-8")


def _write_params(path: Path, text: str) -> None:
    if path.exists():
        if path.read_text(encoding="utf-8") == text:
            return
        log.info("Changing %s. The old one is now %s.", path, keep_copy(path))
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def claiming(folder: Path) -> Iterator[Callable[[], None]]:
    """One command at a time, since a running pipeline reads the workspace's files.

    Call what it gives before the first write. Until then, a new folder gets no lock file.
    """
    lock = FileLock(folder / layout.STATE / "run.lock", blocking=False)
    busy = UserError(
        f"pcam or DVC is running in {folder}, so nothing was changed. Wait for it to end, stop "
        "it, or choose another folder."
    )
    with ExitStack() as held:

        def claim() -> None:
            if dvc_is_running(folder):
                raise busy
            (folder / layout.STATE).mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(lock)
            except Timeout:
                raise busy from None

        if (folder / layout.STATE).is_dir():
            claim()
        yield claim
