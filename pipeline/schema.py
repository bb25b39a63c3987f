"""All of params.yaml, checked at once so that no mistake waits for its stage."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pcam.errors import UserError
from pcam.methods import NAMES, find_method
from pcam.methods.base import MethodSettings
from pcam.pairing.pairs import PairingSettings
from pcam.reference import ReferenceSettings
from pcam.settings import Fraction, Settings, merge, parse, suggest
from pcam.training.settings import TrainingSettings
from pcam.vit.backbone import BackboneSettings

from .common.layout import BASELINE
from .computing.runtime import RuntimeSettings
from .computing.source_model import PretrainSettings
from .papers.benchmarks import BENCHMARKS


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


class Params(Settings):
    format_version: int
    preset: str | None = None
    benchmark: BenchmarkSettings | None = None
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
    method: dict[Name, dict[str, Any]]
    reference: ReferenceSettings = ReferenceSettings()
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
        known = {*NAMES, *(name for name, entry in self.method.items() if "base" in entry)}
        for name in (*self.methods, *self.method):
            if name not in known:
                raise ValueError(
                    f"Unknown method '{name}'. {suggest(name, known)} A variant needs an entry "
                    "in 'method' that names its `base`."
                )
        if BASELINE not in self.methods:
            raise ValueError(f"Every method is judged against {BASELINE}. Add it to 'methods'.")
        for name in self.methods:
            if name not in self.method:
                raise ValueError(f"'method' has no entry for {name}. Add `{name}: {{}}`.")
        return self


class Input(Settings):
    """What a method's entry may say about its network and its images."""

    resolution: float = Field(default=1.0, gt=0, le=4)
    backbone: BackboneSettings | None = None
    preprocessing: PreprocessingSettings | None = None

    @model_validator(mode="after")
    def _check_backbone(self) -> Self:
        if self.preprocessing and not self.backbone:
            raise ValueError("a method has its own preprocessing only with its own backbone.")
        return self


@dataclass(frozen=True)
class Recipe:
    """A method's settings, with those it inherits from `adapt`, `pairing` and its base."""

    base: str
    settings: MethodSettings
    training: TrainingSettings | None
    input: Input = field(default_factory=Input)


def check_params(values: Mapping[str, Any]) -> tuple[Params, dict[str, Recipe]]:
    params = parse(Params, values)
    recipes = {name: _recipe(params, name) for name in params.method}
    for training in (params.pretrain, *(recipes[name].training for name in params.methods)):
        if training is not None:
            training.batch_share(params.runtime.processes)
    return params, recipes


def _recipe(params: Params, name: str) -> Recipe:
    entry, where = params.method[name], f"method.{name}"
    if name == BASELINE:
        if entry:
            raise UserError(f"{BASELINE} is the source model. Move '{where}' into 'pretrain'.")
        return Recipe(name, MethodSettings(label_smoothing=params.pretrain.label_smoothing), None)
    base = entry.get("base", name)
    if "base" in entry and (name in NAMES or base not in NAMES[1:]):
        raise UserError(
            f"'{where}.base' cannot be {base!r}. A variant has a new name, and one of these as "
            f"its base: {', '.join(NAMES[1:])}."
        )
    kind, inherited = find_method(base).Settings, params.adapt.model_dump()
    own: dict[str, Any] = {}
    for layer in (params.method.get(base, {}), entry):
        overrides = layer.get("training", {})
        if not isinstance(overrides, Mapping):
            raise UserError(f"'{where}.training' must hold settings, as 'adapt' does.")
        if overrides.keys() & {"steps", "epochs"}:
            inherited |= {"steps": None, "epochs": None}
        inherited = merge(inherited, overrides)
        own = merge(own, {k: v for k, v in layer.items() if k not in ("base", "training")})
    training = parse(TrainingSettings, inherited, f"{where}.training")
    given = parse(Input, {key: own.pop(key) for key in Input.model_fields if key in own}, where)
    if "pairing" in kind.model_fields:
        own = merge({"pairing": params.pairing.model_dump()}, own)
    for key in own.keys() - kind.model_fields.keys():
        valid = [*kind.model_fields, *Input.model_fields, "base", "training"]
        valid += [f"training.{each}" for each in TrainingSettings.model_fields]
        nearest = f"training.{key}" if key in TrainingSettings.model_fields else key
        raise UserError(f"Unknown setting '{where}.{key}'. {suggest(nearest, valid)}")
    settings = parse(kind, own, where)
    if given.backbone and (settings.start == "source" or "pairing" in kind.model_fields):
        raise UserError(
            f"'{where}' has its own backbone, so it can use neither the source model nor its "
            "pairs. That suits linear_probe, tvt and fftat, with `start: pretrained`."
        )
    return Recipe(base, settings, training, given)
