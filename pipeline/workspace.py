"""Making a workspace, without losing anything that the user has there."""

import hashlib
import logging
import re
import shutil
import sys
from pathlib import Path

from dulwich import porcelain
from dulwich.repo import Repo

import pcam
from pcam.errors import UserError

from .common import layout

PACKAGE = Path(__file__).absolute().parent
CODE = layout.STATE / "code"

_TEMPLATES = {"dvc.yaml": "dag.yaml", "prefect.yaml": "deployments.yaml"}
_STAMP = "# Written by pcam ({}), which updates this file only while it is unedited.\n"
_REPORTS = ("details.csv", "index.html", "metrics.json", "results.csv", "summary.txt")
_REPORT_FOLDERS = ("curves", "tables", "tasks")
_OUTPUTS = ("out", "data/digits", *(f"reports/{name}" for name in (*_REPORTS, *_REPORT_FOLDERS)))
_IGNORED = {
    ".gitignore": [f"/{n}" for n in (".pcam", "dvc_plots", "mlartifacts", "mlflow.db*", *_OUTPUTS)],
    ".dvcignore": ["__pycache__"],
    ".dvc/.gitignore": ["/config.local", "/tmp", "/cache"],
}
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"

log = logging.getLogger(__name__)


def is_checkout(folder: Path) -> bool:
    return (folder / "pipeline/stage.sh").is_file() and (folder / "dvc.yaml").is_file()


def refuse_clashes(folder: Path) -> None:
    """DVC deletes whatever lies where a stage writes."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give a folder for the workspace.")
    dag = folder / "dvc.yaml"
    if dag.is_file() and "pipeline/stage.sh" in dag.read_text("utf-8", "replace"):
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
    if not is_checkout(folder):
        for name, template in _TEMPLATES.items():
            _write_template(folder / name, PACKAGE / "workspace_files" / template)
        for name, lines in _IGNORED.items():
            _add_lines(folder / name, lines)
        _link_code(folder)
    if not (folder / ".dvc/config").exists():
        (folder / ".dvc/config").write_text(_DVC_CONFIG)
    _write_params(folder / layout.PARAMS, params_text)
    if not (folder / ".git").exists():
        _start_repository(folder)


def _start_repository(folder: Path) -> None:
    """DVC needs a repository, and `dvc exp run` a commit in it."""
    log.info("Making %s a Git repository, as DVC needs one.", folder)
    folder, author = folder.resolve(), b"pcam <>"
    names = (*_TEMPLATES, *_IGNORED, ".dvc/config", layout.PARAMS.name)
    with Repo.init(str(folder)) as repository:
        files = [str(folder / name) for name in names if (folder / name).exists()]
        porcelain.add(repository, files)
        porcelain.commit(
            repository, b"Start a workspace", author=author, committer=author, sign=False
        )


def _write_template(path: Path, template: Path) -> None:
    body = template.read_text(encoding="utf-8").replace("- code: .\n", f"- code: {CODE}\n")
    if path.exists():
        stamp, _, old = path.read_text("utf-8", "replace").partition("\n")
        if old == body:
            return
        if f"{stamp}\n" != _stamp(old):
            log.info("Keeping your own %s. Delete it to get pcam's.", path)
            return
        log.info("Updating %s to this version of pcam.", path)
    path.write_text(_stamp(body) + body, encoding="utf-8")


def _stamp(body: str) -> str:
    return _STAMP.format(hashlib.sha256(body.encode()).hexdigest()[:12])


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
    (folder / CODE).mkdir(exist_ok=True)
    for name, package in (("pcam", Path(pcam.__file__).absolute().parent), ("pipeline", PACKAGE)):
        link = folder / CODE / name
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
        copies = (path.parent / layout.STATE / f"params.{n}.yaml" for n in range(1, sys.maxsize))
        copy = shutil.copyfile(path, next(copy for copy in copies if not copy.exists()))
        log.info("Changing %s. The old one is now %s.", path, copy)
    draft = path.parent / layout.STATE / "params.draft"
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
