"""Keeps an alias in MLflow's model registry on each task's recommended model."""

import re
from collections.abc import Callable
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from ..store.layout import Run
from .accepted_text import mark

ALIAS = "recommended"
_LONGEST_NAME = 256

_Found = TypeVar("_Found")
_Task = tuple[str, str, str]
"""An experiment's name, a source and a target."""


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


def recommend(client: MlflowClient, name: str, run_id: str, description: str) -> str:
    """Returns the address of the alias."""
    model = _if_any(client.get_registered_model, name) or client.create_registered_model(name)
    versions = client.search_model_versions(f"run_id = '{run_id}'")
    # Through the run, whose place is the one thing that a move has to mend.
    source = f"runs:/{run_id}/model"
    found = next((each for each in versions if (each.name, each.source) == (name, source)), None)
    found = found or client.create_model_version(name, source, run_id, description=description)
    if str(model.aliases.get(ALIAS)) != str(found.version):
        client.set_registered_model_alias(name, ALIAS, found.version)
    return f"models:/{name}@{ALIAS}"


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
