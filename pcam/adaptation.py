"""`pcam.adapt`: the whole recipe in one call, in memory."""

import logging
import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from pcam.catalog.domain import Domain, check_source, index_domain, number_labels
from pcam.config.experiment import Experiment
from pcam.config.overrides import override
from pcam.config.presets import machine_preset, preset_text
from pcam.config.recipes import ResolvedRecipe, resolve_recipes
from pcam.config.yaml_text import parse_yaml
from pcam.data.batches import RoundData, Task
from pcam.data.given import PathLike
from pcam.data.image_set import ImageSet
from pcam.devices import pick_device
from pcam.errors import UserError
from pcam.evaluation.label_free import Candidate, Judge
from pcam.evaluation.verdict import decide
from pcam.methods import BASELINE, NAMES, find_method
from pcam.methods.base import Method
from pcam.model import Classifier
from pcam.pairing.pairs import make_pairs, taught_pairs
from pcam.recipe.adapted_model import Groundwork, method_training
from pcam.recipe.backbones import PreparedBackbone, prepare_backbone
from pcam.recipe.frozen_model import FrozenRecipe, fit_frozen
from pcam.recipe.source_model import make_task, source_training
from pcam.reference import ReferenceFeatures
from pcam.runtime import RuntimeSettings
from pcam.settings import parse
from pcam.teachers.class_names import class_texts
from pcam.teachers.features import encode_domain
from pcam.teachers.hub import describe_encoder
from pcam.teachers.settings import EncoderCard, TeacherSettings
from pcam.teachers.teaching import Encoded, Teaching
from pcam.vit.architecture import check_depth

log = logging.getLogger(__name__)


def adapt(
    source: PathLike | Sequence[PathLike],
    target: PathLike,
    method: str | type[Method] = "pcam",
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
) -> Classifier:
    """Train a classifier for the `target` images, from the labelled `source` images.

    Each is a folder, a list file or a table, and there may be several sources. The target's labels
    are never used. `method` is a name, a `module:Class` or such a class. `preset` is by default
    `cpu` or `gpu`, by the machine.
    `settings` changes it by dotted keys, as `pcam run --set` does, and `seed` stands for
    `{"seeds": [seed]}`. The model is on the CPU, and its weights are those of `pcam run`.

    >>> model = adapt("labelled", "unlabelled", settings={"adapt.steps": 200})
    """
    if not isinstance(settings, Mapping | None):
        raise UserError('`settings` must be a mapping, such as {"adapt.steps": 200}.')
    changes = dict(settings or {}) | ({} if seed is None else {"seeds": [seed]})
    name = _name_of(method)
    if name != method and not (name in NAMES and find_method(name) is method):
        changes[f"method.{name}.base"] = method
    experiment = _experiment(preset or machine_preset(), changes)
    recipe = resolve_recipes(experiment, [name])[name]
    device = pick_device(experiment.runtime.device)
    sources = [source] if isinstance(source, str | os.PathLike) else source
    domains = [
        index_domain(
            [Path(each).expanduser() for each in paths], role, experiment.data.max_unreadable
        )
        for role, paths in (("source", sources), ("target", [target]))
    ]
    for note in check_source(", ".join(map(str, sources)), domains[0].summary):
        log.warning("%s", note)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        if isinstance(recipe, FrozenRecipe):
            model = _fit(experiment, recipe, *domains)
        else:
            model = _train(experiment, recipe, *domains)
    return model.cpu().eval()


def _name_of(method: str | type[Method]) -> str:
    """Under which `settings` can address it."""
    if isinstance(method, str):
        return method.rpartition(":")[2].rpartition(".")[2] if ":" in method else method
    if not isinstance(method, type):
        raise UserError(f"A method is a name, a module:Class or a class, and not {method!r}.")
    return next((name for name in NAMES if find_method(name) is method), method.__name__)


def _experiment(preset: str, changes: Mapping[str, Any]) -> Experiment:
    values = parse_yaml(preset_text(preset))
    of_workspaces = values.keys() - Experiment.model_fields.keys()
    for key, value in changes.items():
        if key.partition(".")[0] in of_workspaces:
            log.warning("The setting '%s' has no effect without a workspace.", key)
        override(values, key, os.fspath(value) if isinstance(value, Path) else deepcopy(value))
    experiment = parse(Experiment, {k: v for k, v in values.items() if k not in of_workspaces})
    if len(experiment.seeds) > 1 or experiment.runtime.processes > 1:
        raise UserError(
            "pcam.adapt trains one model in this process. For several seeds or processes, use "
            "`pcam run`."
        )
    return experiment


def _fit(
    experiment: Experiment, recipe: FrozenRecipe, source: Domain, target: Domain
) -> Classifier:
    labels = number_labels(source.labels)
    task = make_task(_image_set(source), labels, _image_set(target))
    cards = [describe_encoder(name) for name in recipe.teachers.encoders]
    recipe.kind.choose(cards)  # refuses before the long work
    teaching = _teaching(recipe.teachers, cards, task, labels.classes, experiment.runtime)
    return fit_frozen(recipe, task, labels.classes, teaching, experiment.seeds[0]).model


def _teaching(
    settings: TeacherSettings,
    cards: list[EncoderCard],
    task: Task,
    classes: Sequence[str],
    runtime: RuntimeSettings,
) -> Teaching:
    assert task.target is not None
    class_texts(classes, settings.descriptions)  # refuses before the long work
    of_source = encode_domain(task.source, cards, runtime, "the source")
    of_target = encode_domain(task.target, cards, runtime, "the target")
    return Teaching(settings, [*map(Encoded, cards, of_source, of_target)], task, classes, runtime)


def _train(
    experiment: Experiment, recipe: ResolvedRecipe, source: Domain, target: Domain
) -> Classifier:
    (seed,), runtime = experiment.seeds, experiment.runtime
    backbone = prepare_backbone(experiment.backbone, experiment.preprocessing)
    own = prepare_backbone(recipe.backbone, recipe.preprocessing) if recipe.backbone else None
    check_depth((own or backbone).card.blocks, recipe.training.frozen_blocks)
    labels, images = number_labels(source.labels), _image_set(source)
    task = make_task(images, labels, _image_set(target))
    teaching = None
    if recipe.teachers:
        cards = [describe_encoder(name) for name in recipe.teachers.encoders]
        teaching = _teaching(recipe.teachers, cards, task, labels.classes, runtime)
    pretraining = source_training(
        task, labels.classes, backbone, experiment.pretrain, seed, runtime
    )
    pretraining.run("pretraining on the source")
    if recipe.base == BASELINE:
        return pretraining.model
    source_reference = _reference(experiment, backbone, images)[labels.rows]
    judge, first_round = _first_look(
        experiment, recipe, task, pretraining.model, backbone, source_reference, teaching
    )
    groundwork = Groundwork(
        pretraining.model, backbone, own, judge, experiment.reference, first_round, teaching
    )
    training = method_training(recipe, task, groundwork, seed, runtime)
    inference = training.run(recipe.base).inference
    assert inference is not None and training.task.reference is not None
    predicted = inference.logits.argmax(dim=1).numpy()
    ours = Candidate(predicted, training.task.reference(inference.boxes).numpy())
    verdict = decide(judge, {BASELINE: judge.baseline, recipe.base: ours}, labels.classes)
    for warning in verdict.warnings[recipe.base]:
        log.warning("%s", warning)
    return training.model


def _first_look(
    experiment: Experiment,
    recipe: ResolvedRecipe,
    task: Task,
    source_model: Classifier,
    backbone: PreparedBackbone,
    source_reference: torch.Tensor,
    teaching: Teaching | None,
) -> tuple[Judge, RoundData]:
    """The label-free judge, and the first pairs, from the source model's view of the domains."""
    assert task.target is not None
    loader = experiment.runtime.loader(source_model.card.preprocessing)
    reference = _reference(experiment, backbone, task.target)
    target = source_model.method.predict_domain(task.target, loader)
    baseline = Candidate(target.probabilities.argmax(dim=1).numpy(), reference.numpy())
    judge = Judge(source_reference.numpy(), task.source_labels.numpy(), baseline)
    if recipe.pairing is None:
        return judge, RoundData()
    if teaching:
        pairing = taught_pairs(teaching(), task.source_labels, recipe.pairing, loader.device)
        return judge, RoundData(pairing.pairs, pairing.pseudo_labels)
    pairing = make_pairs(
        source_model.method.predict_domain(task.source, loader).features,
        task.source_labels,
        target.features,
        target.probabilities,
        recipe.pairing,
        pretrained=reference,
        device=loader.device,
    )
    return judge, RoundData(pairing.pairs, pairing.pseudo_labels)


def _reference(
    experiment: Experiment, backbone: PreparedBackbone, images: ImageSet
) -> torch.Tensor:
    loader = experiment.runtime.loader(backbone.card.preprocessing)
    return ReferenceFeatures(images, loader, backbone.untrained(), experiment.reference)()


def _image_set(domain: Domain) -> ImageSet:
    return ImageSet([i.entry.path for i in domain.images], [i.sha256 for i in domain.images])
