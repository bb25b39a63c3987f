"""From a method's entry in the settings to its recipe, with all that it inherits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, model_validator

from pcam.config.experiment import Experiment
from pcam.errors import UserError
from pcam.methods import BASELINE, NAMES, find_method, installed_methods, outside_address
from pcam.methods.base import Method, MethodSettings, check_method
from pcam.methods.parts.paired import PairedSettings
from pcam.pairing.pairs import PairingSettings
from pcam.recipe.adapted_model import Recipe
from pcam.recipe.backbones import PreprocessingSettings
from pcam.settings import Settings, merge, parse, suggest
from pcam.training.settings import TrainingSettings
from pcam.vit.backbone import BackboneSettings


class InputSettings(Settings):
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
class ResolvedRecipe(Recipe):
    """A recipe, and what the steps before adaptation must make for it."""

    backbone: BackboneSettings | None = None
    preprocessing: PreprocessingSettings | None = None

    @property
    def pairing(self) -> PairingSettings | None:
        return self.settings.pairing if isinstance(self.settings, PairedSettings) else None


def check_method_name(experiment: Experiment, name: str) -> None:
    if name in NAMES or "base" in experiment.method.get(name, {}):
        return
    variants = [each for each, entry in experiment.method.items() if "base" in entry]
    if name not in (known := [*NAMES, *variants, *installed_methods()]):
        raise UserError(
            f"Unknown method '{name}'. {suggest(name, known)} A variant, or a method of your own, "
            "needs an entry in 'method' that names its `base`."
        )


def resolve_recipe(experiment: Experiment, name: str) -> ResolvedRecipe:
    """A method inherits from `adapt` and `pairing`, and a variant from its base's entry too."""
    check_method_name(experiment, name)
    entry, where = experiment.method.get(name, {}), f"method.{name}"
    if name == BASELINE:
        if entry:
            raise UserError(f"{BASELINE} is the source model. Move '{where}' into 'pretrain'.")
        smoothing = MethodSettings(label_smoothing=experiment.pretrain.label_smoothing)
        return ResolvedRecipe(name, find_method(name), smoothing, experiment.pretrain)
    base, kind = _base(name, entry)
    inherited, own = experiment.adapt.model_dump(), dict[str, Any]()
    for layer in (experiment.method.get(base, {}), entry):
        overrides = layer.get("training", {})
        if not isinstance(overrides, Mapping):
            raise UserError(f"'{where}.training' must hold settings, as 'adapt' does.")
        if overrides.keys() & {"steps", "epochs"}:
            inherited |= {"steps": None, "epochs": None}
        inherited = merge(inherited, overrides)
        own = merge(own, {k: v for k, v in layer.items() if k not in ("base", "training")})
    training = parse(TrainingSettings, inherited, f"{where}.training")
    given = parse(
        InputSettings, {k: own.pop(k) for k in InputSettings.model_fields if k in own}, where
    )
    if paired := issubclass(kind.Settings, PairedSettings):
        own = merge({"pairing": experiment.pairing.model_dump()}, own)
    settings = _settings(kind.Settings, own, where)
    if given.backbone and (settings.start == "source" or paired):
        raise UserError(
            f"'{where}' has its own backbone, so it can use neither the source model nor its "
            "pairs. That suits a method without pairs, such as tvt, with `start: pretrained`."
        )
    return ResolvedRecipe(base, kind, settings, training, **dict(given))


def _base(name: str, entry: Mapping[str, Any]) -> tuple[str, type[Method]]:
    base = entry.get("base", name)
    if "base" in entry and name not in NAMES and isinstance(base, type):  # given in Python
        address = f"{base.__module__}:{base.__name__}"
        return address, check_method(base, address)
    bases = [*NAMES[1:]]
    is_method = isinstance(base, str) and (base in bases or outside_address(base))
    if not is_method or ("base" in entry and name in NAMES):
        raise UserError(
            f"'method.{name}.base' cannot be {base!r}. A variant has a new name, and as its base "
            f"either module:Class or one of these: {', '.join([*bases, *installed_methods()])}."
        )
    return base, find_method(base)


def _settings(kind: type[MethodSettings], values: Mapping[str, Any], where: str) -> MethodSettings:
    for key in values.keys() - kind.model_fields.keys():
        valid = [*kind.model_fields, *InputSettings.model_fields, "base", "training"]
        valid += [f"training.{each}" for each in TrainingSettings.model_fields]
        nearest = f"training.{key}" if key in TrainingSettings.model_fields else str(key)
        raise UserError(f"Unknown setting '{where}.{key}'. {suggest(nearest, valid)}")
    return parse(kind, values, where)
