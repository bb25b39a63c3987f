"""All of params.yaml, checked at once so that no mistake waits for its stage."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pcam.errors import UserError
from pcam.methods import NAMES, find_method
from pcam.methods.base import MethodSettings
from pcam.pairing.pairs import PairingSettings
from pcam.settings import Fraction, Settings, merge, parse, suggest
from pcam.training.settings import TrainingSettings
from pcam.vit.backbone import BackboneSettings

from .common.layout import BASELINE
from .computing.runtime import RuntimeSettings
from .computing.source_model import PretrainSettings


def _check_name(name: str) -> str:
    # Names go into paths, DVC's dotted keys and its shell commands.
    if not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError(f"{name!r} cannot be a name. Use letters, digits, _ and -.")
    return name


def _check_path(path: str) -> str:
    if not path or path.startswith("~"):
        raise ValueError(f"DVC cannot follow {path!r}. Write the whole path.")
    return path


Name = Annotated[str, AfterValidator(_check_name)]
DataPath = Annotated[str, AfterValidator(_check_path)]


class TaskNames(Settings):
    source: Name
    target: Name


class DataSettings(Settings):
    max_unreadable: Fraction
    class_mapping: dict[str, str]


class PreprocessingSettings(Settings):
    centre_crop: float = Field(default=1.0, gt=0, le=1)


class TrackingSettings(Settings):
    experiment: str = Field(default="pcam", min_length=1)
    uri: str | None = None
    live: bool = True


class Params(Settings):
    format_version: int
    preset: str | None = None
    domains: dict[Name, DataPath]
    held_out: dict[Name, DataPath]
    sources: list[Name]
    tasks: list[TaskNames]
    methods: list[str]
    seeds: list[Annotated[int, Field(ge=0, lt=2**32, strict=True)]] = Field(min_length=1)
    embedded: list[Literal["digits"]]
    watch: list[Literal["images", "weights"]]
    data: DataSettings
    backbone: BackboneSettings
    preprocessing: PreprocessingSettings
    pretrain: PretrainSettings
    pairing: PairingSettings = PairingSettings()
    adapt: TrainingSettings
    method: dict[str, dict[str, Any]]
    runtime: RuntimeSettings = RuntimeSettings()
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
        for name in (*self.methods, *self.method):
            if name not in NAMES:
                raise ValueError(f"Unknown method '{name}'. {suggest(name, NAMES)}")
        if BASELINE not in self.methods:
            raise ValueError(f"Every method is judged against {BASELINE}. Add it to 'methods'.")
        for name in self.methods:
            if name not in self.method:
                raise ValueError(f"'method' has no entry for {name}. Add `{name}: {{}}`.")
        return self


@dataclass(frozen=True)
class Recipe:
    """A method's settings, with those it inherits from `adapt` and `pairing`."""

    settings: MethodSettings
    training: TrainingSettings | None


def check_params(values: Mapping[str, Any]) -> tuple[Params, dict[str, Recipe]]:
    params = parse(Params, values)
    recipes = {name: _recipe(params, name) for name in params.method}
    processes = params.runtime.processes
    for training in (params.pretrain, *(recipes[name].training for name in params.methods)):
        if training is not None and training.batch_size % processes:
            raise UserError(
                f"{processes} processes cannot share a batch_size of {training.batch_size}. "
                "Make it a multiple of runtime.processes."
            )
    return params, recipes


def _recipe(params: Params, name: str) -> Recipe:
    kind, own, where = find_method(name).Settings, dict(params.method[name]), f"method.{name}"
    if name == BASELINE:
        if own:
            raise UserError(f"{BASELINE} is the source model. Move '{where}' into 'pretrain'.")
        return Recipe(kind(label_smoothing=params.pretrain.label_smoothing), None)
    overrides = own.pop("training", {})
    if not isinstance(overrides, Mapping):
        raise UserError(f"'{where}.training' must hold settings, as 'adapt' does.")
    inherited = params.adapt.model_dump()
    if overrides.keys() & {"steps", "epochs"}:
        inherited |= {"steps": None, "epochs": None}
    training = parse(TrainingSettings, merge(inherited, overrides), f"{where}.training")
    if "pairing" in kind.model_fields:
        own = merge({"pairing": params.pairing.model_dump()}, own)
    for key in own.keys() - kind.model_fields.keys():
        valid = [*kind.model_fields, "training"]
        valid += [f"training.{field}" for field in TrainingSettings.model_fields]
        nearest = f"training.{key}" if key in TrainingSettings.model_fields else key
        raise UserError(f"Unknown setting '{where}.{key}'. {suggest(nearest, valid)}")
    return Recipe(parse(kind, own, where), training)
