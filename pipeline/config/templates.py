"""A workspace's copies of dvc.yaml and prefect.yaml, and keeping them up to date.

A copy opens with a stamp: the hash of the template that it was written from.
"""

import hashlib
import logging
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAMLError

from pcam.config.yaml_text import dump_yaml, parse_for_editing
from pcam.errors import UserError
from pcam.files import replacing

from ..store import layout

TEMPLATES = {layout.DAG.name: "dag.yaml", "prefect.yaml": "deployments.yaml"}
LAUNCHER = "pipeline/stage.sh"

_STAMP = "# Written by pcam ({}), which updates this file only while it is unedited.\n"

log = logging.getLogger(__name__)


def write_template(path: Path) -> None:
    body = _template(path.name)
    if path.exists():
        text = path.read_text("utf-8", "replace")
        old = text.partition("\n")[2]
        if old == body:
            return
        if text.startswith(_stamp(old)):
            log.info("Updating %s to this version of pcam.", path)
        elif path.name == layout.DAG.name and not text.startswith(_stamp(body)):
            merged = _with_own_stages(body, text, path)
            log.info(
                "Updating pcam's stages in %s, and keeping your own. The old file is now %s.",
                path,
                keep_copy(path),
            )
            _write(path, _stamp(body) + merged)
            return
        else:
            log.info("Keeping your own %s. Delete it to get pcam's.", path)
            return
    _write(path, _stamp(body) + body)


def refuse_outdated_dag(workspace: Path) -> None:
    """Another version's stages may lack a dependency, and then cached results would be wrong."""
    path = workspace / layout.DAG
    first_line = path.read_text("utf-8", "replace").partition("\n")[0] if path.exists() else ""
    stamped = first_line.startswith(_STAMP.partition("(")[0])
    if stamped and f"{first_line}\n" != _stamp(_template(path.name)):
        raise UserError("pcam was upgraded, so run pcam init in this workspace.")


def keep_copy(path: Path) -> Path:
    folder = path.parent / layout.STATE
    copies = (folder / f"{path.stem}.{number}{path.suffix}" for number in range(1, sys.maxsize))
    return shutil.copyfile(path, next(copy for copy in copies if not copy.exists()))


def _with_own_stages(template: str, edited: str, path: Path) -> str:
    """The user's file, with the template's stages in place of those that run pcam."""
    try:
        theirs = parse_for_editing(edited.partition("\n")[2] if edited[0] == "#" else edited)
        stages, ours = theirs["stages"], parse_for_editing(template)["stages"]
        own = {name: stage for name, stage in stages.items() if not _runs_pcam(stage)}
    except (AttributeError, KeyError, TypeError, YAMLError):
        raise UserError(f"{path} is not a valid DVC file. Mend it, or delete it.") from None
    if clashes := sorted(own.keys() & ours.keys()):
        raise UserError(
            f"pcam needs the name of your stage '{clashes[0]}' in {path}. Rename yours."
        )
    for name in stages.keys() - own.keys():
        del stages[name]
    stages.update(ours)
    return dump_yaml(theirs)


def _runs_pcam(stage: Mapping[str, Any]) -> bool:
    return LAUNCHER in str(stage.get("do", stage).get("cmd"))


def _template(name: str) -> str:
    text = (Path(__file__).with_name("workspace_files") / TEMPLATES[name]).read_text("utf-8")
    return text.replace("- code: .\n", f"- code: {layout.CODE}\n")


def _stamp(body: str) -> str:
    return _STAMP.format(hashlib.sha256(body.encode()).hexdigest()[:12])


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
