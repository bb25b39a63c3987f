"""All of params.yaml, checked at once so that no mistake waits for its stage."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pcam.config.benchmarks import BENCHMARKS
from pcam.config.experiment import Experiment, Name
from pcam.config.recipes import resolve_recipes
from pcam.judging.budget import Budget
from pcam.methods import BASELINE
from pcam.settings import Settings, parse, suggest
from pcam.steps.adapt import Recipe

from .watching import Watch


def _check_path(path: str) -> str:
    if not path or path.startswith("~"):
        raise ValueError(f"DVC cannot follow {path!r}. Write the whole path.")
    return path


DataPath = Annotated[str, AfterValidator(_check_path)]


class TaskNames(Settings):
    source: Name
    target: Name


class BenchmarkSettings(Settings):
    name: str
    check_counts: bool = True

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if self.name not in BENCHMARKS:
            raise ValueError(
                f"no benchmark is called {self.name!r}. {suggest(self.name, BENCHMARKS)}"
            )
        return self


class TrackingSettings(Settings):
    experiment: str = Field(default="pcam", min_length=1)
    uri: str | None = None
    live: bool = True
    send_images: bool = Field(default=False, strict=True)
    """Thumbnails of the user's images go also to an MLflow that may be on another machine."""


class Params(Experiment):
    format_version: int
    preset: str | None = None
    benchmark: BenchmarkSettings | None = None
    domains: dict[Name, DataPath]
    held_out: dict[Name, DataPath]
    sources: list[Name]
    tasks: list[TaskNames]
    methods: list[Name]
    method_folders: list[DataPath] = Field(default_factory=list)
    target_labels: list[DataPath] = Field(default_factory=list)
    start_from: DataPath | None = None
    """A workspace, or a folder in `earlier/`, whose models training starts from."""
    budget: Budget | None = None
    embedded: list[Literal["digits"]]
    watch: list[Watch]
    tracking: TrackingSettings

    @model_validator(mode="after")
    def _check_matrix(self) -> Self:
        if not self.tasks:
            raise ValueError(
                "There is no task. Fill in domains, sources and tasks in params.yaml, or give "
                "`pcam run` a --source and a --target."
            )
        for key in ("sources", "tasks", "methods", "seeds"):
            values = getattr(self, key)
            if len(set(values)) < len(values):
                raise ValueError(f"'{key}' has the same entry twice. Remove one.")
        targets = [task.target for task in self.tasks]
        for name in (*self.sources, *targets, *(t.source for t in self.tasks), *self.held_out):
            if name not in self.domains:
                raise ValueError(
                    f"'{name}' is not among the domains. {suggest(name, self.domains)}"
                )
        for task in self.tasks:
            if task.source not in self.sources:
                raise ValueError(f"'{task.source}' is a task's source. Add it to 'sources'.")
        if self.target_labels and (len(set(targets)) > 1 or targets[0] in self.sources):
            raise ValueError("target_labels needs a single target, which is not a source too.")
        if BASELINE not in self.methods:
            raise ValueError(f"Every method is judged against {BASELINE}. Add it to 'methods'.")
        return self


def check_params(values: Mapping[str, Any]) -> tuple[Params, dict[str, Recipe]]:
    params = parse(Params, values)
    recipes = resolve_recipes(params, params.methods)
    for name in params.methods:
        if training := recipes[name].training:
            training.batch_share(params.runtime.processes)
    if params.learning.labeller and any(recipes[name].teachers for name in params.methods):
        params.learning.labeller.batch_share(params.runtime.processes)
    return params, recipes
