"""The runs of one MLflow experiment."""

import logging
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from math import isnan, nan
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from filelock import FileLock

# MLflow's own defaults wait four minutes for a server that is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")

import mlflow
from mlflow.entities import Metric, Param, Run, RunTag

from pcam.errors import UserError
from pcam.files import replacing

from ..store import layout
from ..store.params import lookup
from ..store.results import tracking_key
from ..store.runs import Points, RunOrigin
from ..store.shared_weights import link_or_copy
from .accepted_text import as_key, as_name, as_parameters, as_value
from .comparison import (
    DVC_EXPERIMENT,
    FIRST_SEED,
    MARK,
    OVER_SEEDS,
    SETTINGS,
    VIEW_PAGE,
    VIEW_TAG,
    changes,
    run_name,
    saved_view,
)
from .logged_model import WEIGHTS, write_logged_model
from .moved_store import follow_move
from .registry import model_name, recommend
from .thumbnails import names_this_machine, without_thumbnails

_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_STORE, _ARTIFACTS = "mlflow.db", "mlartifacts"
_KEY, _TRAINING, _PUBLISHED = "pcam.key", "pcam.training", "pcam.published"
_LONGEST_EXPERIMENT_NAME = 500

logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it logs tracebacks of what it raises
logging.getLogger("alembic").setLevel(logging.ERROR)


def tracking_uri(params: Mapping[str, Any]) -> str | None:
    """None stands for the workspace's own store."""
    return os.environ.get("MLFLOW_TRACKING_URI") or lookup(params, "tracking.uri")


@contextmanager
def exclusive() -> Iterator[None]:
    """One writer at a time, or two could each create the same run."""
    layout.shared_state().mkdir(parents=True, exist_ok=True)
    with FileLock(layout.shared_state() / "mlflow.lock"):
        yield


class Tracker:
    """Create and use it within `exclusive`."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        uri, name = tracking_uri(params), lookup(params, "tracking.experiment") or ""
        name = as_name(name, _LONGEST_EXPERIMENT_NAME) if name.strip() else "pcam"
        if (uri or "").partition(":")[0] == "databricks" and not name.startswith("/"):
            raise UserError(
                f"Databricks takes only a path as an experiment's name, not '{name}'. Set "
                f"tracking.experiment to one such as /Users/YOUR_EMAIL/{name}."
            )
        self._name = name
        self._is_local = uri is None or names_this_machine(uri)
        # Nothing has checked these settings, and YAML reads `no` as text.
        self._sends_images = lookup(params, "tracking.send_images") is True
        self._client = mlflow.MlflowClient(uri or own_store())
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            artifacts = None if uri else str(artifact_folder())
            self._experiment = self._client.create_experiment(name, artifacts)
        else:
            self._experiment = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":
                raise UserError(
                    f"Its experiment '{name}' was deleted. Bring it back with `mlflow experiments "
                    f"restore -x {self._experiment}`, or name another in tracking.experiment, and "
                    "then run `pcam publish`."
                )
        self._logged: dict[str, set[tuple[int, str]]] = {}

    def open(self, run: layout.Run, origin: RunOrigin) -> str:
        """The id of the MLflow run for this result, which is created if there is none."""
        key = tracking_key(run, origin)
        # The source model has no recipe, and MLflow's plots invent a value for a missing one.
        recipe = {"base": run.method, "resolution": 1.0}
        given = origin.parameters | {"images": origin.data}
        values = as_parameters((run._asdict() | recipe).items()) | as_parameters(_flatten(given))
        found = self._search({_KEY: key})
        existing = found[0] if found else self._create(run, key, values)
        new = [Param(k, v) for k, v in values.items() if k not in existing.data.params]
        if new and existing.info.status != "FINISHED":
            self._client.log_batch(existing.info.run_id, params=new)
        return existing.info.run_id

    def _create(self, run: layout.Run, key: str, parameters: Mapping[str, str]) -> Run:
        tags = {"task": f"{run.source} to {run.target}", "method": run.method}
        earlier = self._search(tags)
        # Runs without the tag are from a pcam that had other parameters.
        comparable = (each.data.params for each in earlier if SETTINGS in each.data.tags)
        changed = changes(parameters, next(filter(None, comparable), parameters))
        tags |= {_KEY: key, SETTINGS: changed}
        if experiment := os.environ.get("DVC_EXP_NAME"):
            tags[DVC_EXPERIMENT] = as_value(experiment)
        name = run_name(
            run, changed, {(each.info.run_name or "").removeprefix(MARK) for each in earlier}
        )
        return self._client.create_run(self._experiment, tags=tags, run_name=name)

    def _search(self, tags: Mapping[str, str]) -> list[Run]:
        """The oldest first."""
        query = " AND ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        return self._client.search_runs([self._experiment], query, order_by=["start_time ASC"])

    def add_points(self, run_id: str, points: Points) -> None:
        # Taken out meanwhile: after a call that fails, only the server knows what it has.
        logged = self._logged.pop(run_id, None) or {
            (metric.step, name)
            for name in self._client.get_run(run_id).data.metrics
            for metric in self._client.get_metric_history(run_id, name)
        }
        now = int(time.time() * 1000)
        new = [Metric(as_key(name), value, now, step) for step, name, value in points]
        new = [metric for metric in new if (metric.step, metric.key) not in logged]
        if new:
            self._client.log_batch(run_id, metrics=new)
        self._logged[run_id] = logged | {(metric.step, metric.key) for metric in new}

    def claim(self, run_id: str, training: str) -> bool:
        """False if the run holds another training, and then `open` no longer finds it.

        The same settings train differently on another device or number of processes.
        """
        tags = self._client.get_run(run_id).data.tags
        if _TRAINING not in tags:
            self._client.set_tag(run_id, _TRAINING, training)
        elif tags[_TRAINING] != training:
            self._client.set_tag(run_id, _KEY, f"{tags[_KEY]}-replaced")
            return False
        return True

    def published(self, run_id: str) -> str | None:
        """The `edition` that `finish` was last given."""
        run = self._client.get_run(run_id)
        return run.data.tags.get(_PUBLISHED) if run.info.status == "FINISHED" else None

    def takes_images(self, run_id: str) -> bool:
        """Unless the settings say so, only a local store does whose files we write ourselves.

        Even on loopback, a server that is handed files may be a tunnel, or pass them to a bucket.
        """
        return self._sends_images or (self._is_local and self._folder_of(run_id) is not None)

    def _folder_of(self, run_id: str) -> Path | None:
        return _local_folder(self._client.get_run(run_id).info.artifact_uri)

    def add_files(self, run_id: str, paths: Iterable[Path], folder: str | None = None) -> None:
        whole = self.takes_images(run_id)
        with tempfile.TemporaryDirectory() as scratch:
            for path in paths:  # copied, as links to DVC's cache would stay read-only there
                content = path.read_bytes() if whole else without_thumbnails(path.read_bytes())
                Path(scratch, path.name).write_bytes(content)
            self._client.log_artifacts(run_id, scratch, folder)

    def add_model(self, run_id: str, folder: Path) -> None:
        weights = folder / WEIGHTS
        artifacts = self._folder_of(run_id)
        with tempfile.TemporaryDirectory() as scratch, _time_to_store(weights):
            place = "model" / write_logged_model(folder, Path(scratch, "model"))
            if artifacts:
                link_or_copy(weights, artifacts / place)
            else:
                self._client.log_artifact(run_id, str(weights), place.parent.as_posix())
            self._client.log_artifacts(run_id, str(Path(scratch, "model")), "model")

    def set_means(self, run_id: str, means: Mapping[str, float], first_seed: bool) -> None:
        """The view shows the first seed's run in the place of all."""
        data, now = self._client.get_run(run_id).data, int(time.time() * 1000)
        new = {k: v for k, v in means.items() if data.metrics.get(k) != v}
        # A metric cannot be deleted, so one that fewer seeds or labels no longer give is blanked.
        before = {k for k, v in data.metrics.items() if k.startswith(OVER_SEEDS) and not isnan(v)}
        new |= dict.fromkeys(before - means.keys(), nan)
        tag = RunTag(FIRST_SEED, str(first_seed).lower())
        if new or data.tags.get(tag.key) != tag.value:
            metrics = [Metric(name, value, now, 0) for name, value in new.items()]
            self._client.log_batch(run_id, metrics=metrics, tags=[tag])

    def save_view(self) -> str:
        """Returns the view's address within MLflow's pages."""
        shown = self._search({FIRST_SEED: "true"})
        runs = [(each.data.params, each.data.metrics) for each in shown]
        experiment = self._client.get_experiment(self._experiment)
        view = saved_view(runs, experiment.creation_time or 0)
        if experiment.tags.get(VIEW_TAG) != view:
            self._client.set_experiment_tag(self._experiment, VIEW_TAG, view)
        return VIEW_PAGE.format(experiment=self._experiment)

    def recommend(self, run: layout.Run, run_id: str) -> list[str]:
        return recommend(self._client, model_name(self._client, self._name, run), run, run_id)

    def mark(self, run: layout.Run, run_id: str) -> None:
        """Marks this run's name, and that of no other run of its task."""
        task = {"task": f"{run.source} to {run.target}"}
        for each in (found.info for found in self._search(task)):
            name = MARK * (each.run_id == run_id) + (each.run_name or "").removeprefix(MARK)
            if name != each.run_name:
                self._client.update_run(each.run_id, name=name)

    def finish(
        self,
        run_id: str,
        seconds: float,
        metrics: Mapping[str, float],
        tags: Mapping[str, str],
        edition: str,
    ) -> None:
        """Final figures can be revised, as when labels or other candidates are added.

        MLflow draws a bar only for a metric that stays at step 0.
        """
        run, now = self._client.get_run(run_id), int(time.time() * 1000)
        before = run.data.metrics
        changed = {k: v for k, v in metrics.items() if before.get(k) != v}
        # MLflow shows the value of the highest step, which in an earlier release's run is not 0.
        histories = {k: self._client.get_metric_history(run_id, k) for k in changed if k in before}
        steps = {k: max(each.step for each in history) for k, history in histories.items()}
        self._client.log_batch(
            run_id,
            metrics=[Metric(k, v, now, steps.get(k, 0)) for k, v in changed.items()],
            tags=[RunTag(k, as_value(v)) for k, v in {**tags, _PUBLISHED: edition}.items()],
        )
        self._client.set_terminated(run_id, end_time=run.info.start_time + round(1000 * seconds))


def artifact_folder() -> Path:
    return (layout.home() / _ARTIFACTS).absolute()


def own_store() -> str:
    """Built aside and then moved, as a store whose creation is cut short never opens again."""
    path = layout.home() / _STORE
    if not path.exists():
        with replacing(path) as draft:
            mlflow.MlflowClient(f"sqlite:///{draft}").search_experiments(max_results=1)
    follow_move(path, artifact_folder())
    return f"sqlite:///{path}"


def _local_folder(uri: str) -> Path | None:
    parts = urlparse(uri)
    if parts.scheme == "file" and not parts.netloc:
        return Path(url2pathname(parts.path))
    return None if parts.scheme else Path(uri)


@contextmanager
def _time_to_store(file: Path) -> Iterator[None]:
    """A server answers an upload only once it has passed the file on, so allow 1 MB a second."""
    usual = os.environ[_TIMEOUT]
    os.environ[_TIMEOUT] = str(int(usual) + file.stat().st_size // 1_000_000)
    try:
        yield
    finally:
        os.environ[_TIMEOUT] = usual


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value and isinstance(value, list | tuple):  # MLflow gives a list's items a line each
            yield prefix + key, ", ".join(map(str, value))
        else:
            yield prefix + key, value
