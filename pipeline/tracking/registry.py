"""Keeps an alias in MLflow's model registry on each task's recommended model."""

import logging
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pcam.errors import UserError
from pcam.judging.comparison import Comparison
from pcam.judging.wording import comparison_text

from ..store.comparisons import has_held_out, on_held_out
from ..store.layout import MODEL_CARD, MODEL_WEIGHTS, Run
from ..store.results import Answers
from .accepted_text import mark

ALIAS = "recommended"
_LONGEST_NAME = 256

_Found = TypeVar("_Found")
_Task = tuple[str, str, str]
"""An experiment's name, a source and a target."""

log = logging.getLogger(__name__)


def model_name(client: MlflowClient, experiment: str, run: Run) -> str:
    """Each task has its own, so that a shared server's alias never jumps to other classes."""
    task = (experiment, run.source, run.target)
    name = _plain_name(*task)
    if model := _if_any(client.get_registered_model, name):
        holder = _task_of(client, name, model.aliases[ALIAS]) if ALIAS in model.aliases else None
        usable = holder is None or holder == task or _plain_name(*holder) != name
    else:
        usable = len(name) <= _LONGEST_NAME
    end = f"-{mark(task)}"
    return name if usable else name[: _LONGEST_NAME - len(end)] + end


def version_of(client: MlflowClient, name: str, run_id: str, description: str) -> str:
    """Registers the run's model, unless it is there."""
    if not _if_any(client.get_registered_model, name):
        client.create_registered_model(name)
    versions = client.search_model_versions(f"run_id = '{run_id}'")
    # Through the run, whose place is the one thing that a move has to mend.
    source = f"runs:/{run_id}/model"
    found = next((each for each in versions if (each.name, each.source) == (name, source)), None)
    found = found or client.create_model_version(name, source, run_id, description=description)
    return str(found.version)


def recommend(client: MlflowClient, name: str, run: Run, run_id: str) -> list[str]:
    """Moves the alias, unless held-out labels object. Returns its address, and what happened."""
    version, address = version_of(client, name, run_id, run.title), f"models:/{name}@{ALIAS}"
    before = str(client.get_registered_model(name).aliases.get(ALIAS, ""))
    if before == version:
        return [address]
    found, remark = None, "No held-out labels have compared the two."
    if before and has_held_out(run):
        found = _against(client, client.get_model_version(name, before).run_id or "", run)
        remark = comparison_text(found, "held-out") if found else remark
    if found and found.worse:
        stays = f"The alias stays on version {before}, and {run.title} is version {version}."
        return [address, f"Warning: {stays} {remark}"]
    client.set_registered_model_alias(name, ALIAS, version)
    moved = f"The alias has moved from version {before} to {version}. {remark}"
    return [address, moved] if before else [address]


def _against(client: MlflowClient, earlier_id: str, run: Run) -> Comparison | None:
    """None also where the earlier model is gone, or cannot be loaded."""
    if not earlier_id or _if_any(client.get_run, earlier_id) is None:
        return None
    folders = [each.path for each in client.list_artifacts(earlier_id, "model/data") if each.is_dir]
    if not folders:
        return None
    with tempfile.TemporaryDirectory() as scratch:

        def fetch(artifact: str) -> None:
            file = Path(client.download_artifacts(earlier_id, artifact, scratch))
            file.replace(Path(scratch, file.name))

        fetch(f"{folders[0]}/{MODEL_CARD}")
        if any(each.path == Answers.FILE for each in client.list_artifacts(earlier_id)):
            fetch(Answers.FILE)
        try:
            return on_held_out(run, Path(scratch), lambda: fetch(f"{folders[0]}/{MODEL_WEIGHTS}"))
        except UserError as error:
            log.warning("The alias's model cannot be compared with the new one. %s", error)
            return None


def _plain_name(experiment: str, source: str, target: str) -> str:
    return re.sub(r"[^\w-]+", "-", f"{experiment}-{source}-to-{target}").strip("-")


def _task_of(client: MlflowClient, name: str, version: str) -> _Task | None:
    run_id = client.get_model_version(name, version).run_id
    if not (run := run_id and _if_any(client.get_run, run_id)):
        return None
    source, _, target = run.data.tags.get("task", "").partition(" to ")
    return client.get_experiment(run.info.experiment_id).name, source, target


def _if_any(get: Callable[[str], _Found], name: str) -> _Found | None:
    try:
        return get(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None
