"""A workspace's copies of dvc.yaml and prefect.yaml, and keeping them up to date.

A copy opens with a stamp: the hash of the template that it was written from.
"""

import hashlib
import logging
import re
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

_STAMP = "# Written by pcam ({}). An upgrade may update this file, and keeps what you add to it.\n"
_STAMPED = re.compile(r"# Written by pcam \((\w+)\).*\n")

log = logging.getLogger(__name__)


def write_template(path: Path) -> None:
    new = _template(path.name)
    stamp, old = _read(path) if path.exists() else (_hash(new), new)
    if path.exists() and (stamp, old) == (_hash(new), new):
        return
    if old == new or stamp == _hash(old):
        text = new
        if old != new:
            log.info("Updating %s to this version of pcam.", path)
    elif path.name == layout.DAG.name and stamp != _hash(new):
        text, copy = _with_own_stages(new, old, path), keep_copy(path)
        log.info("Updating pcam's stages in %s, and keeping yours. The old file is %s.", path, copy)
    else:
        log.info("Keeping your own %s. Delete it to get pcam's.", path)
        return
    with replacing(path) as draft:
        draft.write_text(_STAMP.format(_hash(new)) + text, encoding="utf-8")


def refuse_outdated_dag(workspace: Path) -> None:
    """Another version's stages may lack a dependency, and then cached results would be wrong."""
    path = workspace / layout.DAG
    if path.exists() and _read(path)[0] not in (None, _hash(_template(path.name))):
        raise UserError("pcam was upgraded, so run pcam init in this workspace.")


def keep_copy(path: Path) -> Path:
    folder = path.parent / layout.STATE
    copies = (folder / f"{path.stem}.{number}{path.suffix}" for number in range(1, sys.maxsize))
    return shutil.copyfile(path, next(copy for copy in copies if not copy.exists()))


def _with_own_stages(template: str, edited: str, path: Path) -> str:
    """The user's file, with the template's stages in place of those of the same names."""
    ours = parse_for_editing(template)["stages"]
    try:
        theirs = parse_for_editing(edited)
        stages = theirs["stages"]
        clashes = [name for name in ours if name in stages and not _runs_pcam(stages[name])]
    except (AttributeError, KeyError, TypeError, YAMLError):
        raise UserError(f"{path} is not a valid DVC file. Mend it, or delete it.") from None
    if clashes:
        raise UserError(f"pcam needs the name of your stage '{clashes[0]}' in {path}. Rename it.")
    for name, stage in ours.items():
        stages.pop(name, None)
        stages[name] = stage
    return dump_yaml(theirs)


def _runs_pcam(stage: Mapping[str, Any]) -> bool:
    return f"${{code}}/{LAUNCHER}" in str(stage.get("do", stage).get("cmd"))


def _read(path: Path) -> tuple[str | None, str]:
    """The hash in a copy's stamp, and the rest of it."""
    text = path.read_text("utf-8", "replace")
    stamp = _STAMPED.match(text)
    return (stamp[1], text[stamp.end() :]) if stamp else (None, text)


def _template(name: str) -> str:
    text = (Path(__file__).with_name("workspace_files") / TEMPLATES[name]).read_text("utf-8")
    return text.replace("- code: .\n", f"- code: {layout.CODE}\n")


def _hash(body: str) -> str:
    return hashlib.sha256(body.encode()).hexdigest()[:12]
