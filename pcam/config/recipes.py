"""From a method's entry in the settings to its recipe, with all that it inherits."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from pcam.config.experiment import Experiment
from pcam.encoders.backbone import BackboneSettings, PreprocessingSettings
from pcam.errors import UserError
from pcam.methods import BASELINE, NAMES, find_method, installed_methods, outside_address
from pcam.methods.base import Method, MethodSettings, Predictor, check_method
from pcam.methods.parts.frozen import FrozenMethod
from pcam.methods.parts.paired import PairedSettings
from pcam.methods.source_only import SourceOnly
from pcam.networks.architecture import FITTING, vit_fault
from pcam.settings import Settings, merge, parse, suggest
from pcam.steps.adapt import Recipe
from pcam.training.settings import TrainingSettings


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


def resolve_recipes(experiment: Experiment, wanted: Sequence[str]) -> dict[str, Recipe]:
    """Entries that are not wanted are checked too, unless that would import outside code."""
    recipes = {}
    for name in dict.fromkeys([*wanted, *experiment.method]):
        _check_name(experiment, name)
        base = experiment.method.get(name, {}).get("base", name)
        if name in wanted or not outside_address(str(base)):
            recipes[name] = _resolve(experiment, name)
    for name in wanted:
        _check_backbone(name, recipes[name], experiment.backbone)
    return recipes


def _check_backbone(name: str, recipe: Recipe, usual: BackboneSettings) -> None:
    backbone = recipe.backbone or usual
    needs_vit = issubclass(recipe.kind, Method) and (
        recipe.kind.needs_vit or recipe.resolution != 1
    )
    if needs_vit and (timm_name := backbone.timm_name()) and (fault := vit_fault(timm_name)):
        raise UserError(
            f"{name} needs a ViT's blocks, and the backbone '{backbone.name}' does not fit: "
            f"{fault}. {FITTING} Any other network can be trained by self_training, at a "
            "`resolution` of 1."
        )


def _check_name(experiment: Experiment, name: str) -> None:
    if name in NAMES or "base" in experiment.method.get(name, {}):
        return
    variants = [each for each, entry in experiment.method.items() if "base" in entry]
    if name not in (known := [*NAMES, *variants, *installed_methods()]):
        raise UserError(
            f"Unknown method '{name}'. {suggest(name, known)} A variant, or a method of your own, "
            "needs an entry in 'method' that names its `base`."
        )


def _resolve(experiment: Experiment, name: str) -> Recipe:
    """A method inherits from `adapt` and `pairing`, and a variant from its base's entry too."""
    entry, where = experiment.method.get(name, {}), f"method.{name}"
    if name == BASELINE:
        if entry:
            raise UserError(f"{BASELINE} is the source model. Move '{where}' into 'pretrain'.")
        smoothing = MethodSettings(label_smoothing=experiment.pretrain.label_smoothing)
        return Recipe(name, SourceOnly, smoothing, experiment.pretrain)
    base, kind = _base(name, entry)
    if issubclass(kind, FrozenMethod):
        if entry.keys() - {"base"}:
            raise UserError(f"{base} trains nothing. Remove the settings of '{where}'.")
        if experiment.teachers is None:
            raise UserError(
                f"{base} needs frozen encoders. Set teachers.encoders, for example to "
                "[facebook/dinov2-base, google/siglip-base-patch16-224], or take it out of "
                "'methods'."
            )
        return Recipe(base, kind, teachers=experiment.teachers)
    assert issubclass(kind, Method)
    inherited, own = experiment.adapt.model_dump(), dict[str, Any]()
    of_base = experiment.method.get(base, {})
    for layer in ({} if "base" in of_base else of_base, entry):  # its name may be a variant's too
        overrides = layer.get("training", {})
        if not isinstance(overrides, Mapping):
            raise UserError(f"'{where}.training' must hold settings, as 'adapt' does.")
        if overrides.keys() & {"steps", "epochs", "by_size"}:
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
    teachers = experiment.teachers if settings.wants_teachers else None
    return Recipe(base, kind, settings, training, **dict(given), teachers=teachers)


def _base(name: str, entry: Mapping[str, Any]) -> tuple[str, type[Predictor]]:
    base = entry.get("base", name)
    if isinstance(base, type):  # given in Python
        address = f"{base.__module__}:{base.__name__}"
        return address, check_method(base, address)
    bases = [*NAMES[1:]]
    if not (isinstance(base, str) and (base in bases or outside_address(base))):
        raise UserError(
            f"'method.{name}.base' cannot be {base!r}. A variant has as its base "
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
