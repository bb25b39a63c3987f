"""`pcam.adapt`: the whole recipe in one call, in memory."""

import logging
import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch

from pcam.catalog.domain import Domain, check_source, index_domain, number_labels, remarks_on
from pcam.catalog.find import check_columns
from pcam.catalog.given_labels import with_given_labels
from pcam.catalog.settings import DataSettings
from pcam.config.experiment import Experiment
from pcam.config.overrides import override
from pcam.config.presets import machine_preset, preset_text
from pcam.config.recipes import ResolvedRecipe, resolve_recipes
from pcam.config.yaml_text import parse_yaml
from pcam.data.batches import RoundData, Task
from pcam.data.given import PathLike
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.devices import pick_device
from pcam.errors import UserError
from pcam.evaluation.estimate import Beliefs
from pcam.evaluation.label_free import Candidate, Judge
from pcam.evaluation.verdict import Taught, decide
from pcam.evaluation.warnings import foreign_warning
from pcam.methods import BASELINE, NAMES, find_method
from pcam.methods.base import Inference, Method
from pcam.model import Classifier
from pcam.pairing.pairs import make_pairs, taught_pairs
from pcam.recipe.adapted_model import Groundwork, finish_training, method_training
from pcam.recipe.backbones import prepare_backbone
from pcam.recipe.domain_reference import domain_reference
from pcam.recipe.finishing import finish
from pcam.recipe.frozen_model import FrozenRecipe, fit_frozen
from pcam.recipe.safe_changes import UNSAFE_CHANGES
from pcam.recipe.source_model import make_task, source_training, with_hints
from pcam.reference import mean_of_views
from pcam.runtime import RuntimeSettings
from pcam.settings import parse
from pcam.teachers.class_names import class_texts
from pcam.teachers.evidence import Evidence
from pcam.teachers.features import encode_domain
from pcam.teachers.hub import describe_teachers
from pcam.teachers.screening import screened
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
    unknown: bool = False,
    target_labels: PathLike | Sequence[PathLike] = (),
) -> Classifier:
    """Train a classifier for the `target` images, from the labelled `source` images.

    Each is a folder, a list file or a table, and there may be several sources. The target's labels
    are never used. `method` is a name, a `module:Class` or such a class. `preset` is by default
    `cpu` or `gpu`, by the machine.
    `settings` changes it by dotted keys, as `pcam run --set` does, and `seed` stands for
    `{"seeds": [seed]}`. The model is on the CPU, and its weights are those of `pcam run`.
    `unknown` and `target_labels` are that command's `--unknown` and `--target-labels`.

    >>> model = adapt("labelled", "unlabelled", settings={"adapt.steps": 200})
    """
    if not isinstance(settings, Mapping | None):
        raise UserError('`settings` must be a mapping, such as {"adapt.steps": 200}.')
    changes = dict(settings or {}) | ({} if seed is None else {"seeds": [seed]})
    changes |= {"unknown": True} if unknown else {}
    changes |= {"target_labels": [*map(str, _paths(target_labels))]} if target_labels else {}
    name = _name_of(method)
    if name != method and not (name in NAMES and find_method(name) is method):
        changes[f"method.{name}.base"] = method
    experiment = _experiment(preset or machine_preset(), changes)
    recipe = resolve_recipes(experiment, [name])[name]
    device = pick_device(experiment.runtime.device)
    sources, data = _paths(source), experiment.data
    domains = _index(sources, _paths([target]), _paths(experiment.target_labels), data)
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        if isinstance(recipe, FrozenRecipe):
            model = _fit(experiment, recipe, *domains)
        else:
            model = _train(experiment, recipe, *domains)
    return model.cpu().eval()


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    several = [given] if isinstance(given, str | os.PathLike) else given
    return [Path(each).expanduser() for each in several]


def _index(
    sources: list[Path], target: list[Path], given: list[Path], data: DataSettings
) -> tuple[Domain, Domain]:
    check_columns([*sources, *target, *given], data.columns)
    reading = data.columns, data.decoding
    labelled = index_domain(sources, "source", data.max_unreadable, *reading)
    unlabelled = index_domain(target, "target", data.max_unreadable, *reading)
    labelled = with_given_labels(labelled, given, data.class_mapping, *reading, target)
    for note in (
        *check_source(", ".join(map(str, sources)), labelled.summary),
        *remarks_on("source", labelled.summary),
        *(f"target: {each}" for each in unlabelled.summary.get("warnings", ())),
    ):
        log.warning("%s", note)
    return labelled, unlabelled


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
    task = with_hints(task, source.given, experiment.unknown)
    cards = _cards(recipe.teachers, source)
    recipe.kind.choose(cards)  # refuses before the long work
    teaching = _teaching(recipe.teachers, cards, task, labels.classes, experiment.runtime)
    fitted = fit_frozen(recipe, labels.classes, teaching, experiment.seeds[0])
    _warn_of_suspects(fitted.model, fitted.beliefs)
    return fitted.model


def _warn_of_suspects(model: Classifier, beliefs: Beliefs | None) -> None:
    if beliefs is not None and beliefs.suspects.any() and not model.card.unknown:
        log.warning("%s", foreign_warning(beliefs.suspects, "`unknown=True`"))


def _cards(settings: TeacherSettings, source: Domain) -> list[EncoderCard]:
    return describe_teachers(settings.encoders, settings.patches if source.given else None)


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
    task = with_hints(task, source.given, experiment.unknown)
    teaching = None
    if recipe.teachers:
        cards = _cards(recipe.teachers, source)
        teaching = _teaching(recipe.teachers, cards, task, labels.classes, runtime)
    pretraining = source_training(
        task, labels.classes, backbone, experiment.pretrain, seed, runtime
    )
    pretraining.run("pretraining on the source")
    unsafe = pretraining.model.card.provenance[UNSAFE_CHANGES]
    references = [
        mean_of_views(domain_reference(each, backbone, experiment.reference, runtime), unsafe)
        for each in (images, _image_set(target))
    ]
    references[0] = references[0][labels.rows]
    task = (
        teaching.task
        if teaching
        else screened(task, [Evidence(references[0], references[1], None)])
    )
    loader = runtime.loader(pretraining.model.card.preprocessing)
    before = pretraining.model.method.predict_domain(_image_set(target), loader)
    if recipe.base == BASELINE:
        finish(pretraining.model, task, before, None, loader)
        return pretraining.model
    baseline = Candidate(before.probabilities.argmax(dim=1).numpy(), references[1].numpy())
    judge = Judge(references[0].numpy(), task.source_labels.numpy(), baseline)
    first_round = _first_pairs(
        recipe, task, pretraining.model, before, references[1], teaching, loader
    )
    groundwork = Groundwork(
        pretraining.model, backbone, own, judge, experiment.reference, first_round, teaching
    )
    training = method_training(recipe, task, groundwork, seed, runtime)
    trainer = training.run(recipe.base)
    beliefs = finish_training(training, trainer, teaching)
    _warn_of_suspects(training.model, beliefs)
    inference = trainer.inference
    assert inference is not None and training.task.reference is not None
    predicted = inference.logits.argmax(dim=1).numpy()
    ours = Candidate(predicted, training.task.reference(inference.boxes).numpy())
    taught = Taught(teaching.beliefs(), {recipe.base: beliefs}) if teaching and beliefs else None
    candidates = {BASELINE: judge.baseline, recipe.base: ours}
    verdict = decide(judge, candidates, labels.classes, taught=taught)
    for warning in verdict.warnings[recipe.base]:
        log.warning("%s", warning)
    return training.model


def _first_pairs(
    recipe: ResolvedRecipe,
    task: Task,
    source_model: Classifier,
    target: Inference,
    reference: torch.Tensor,
    teaching: Teaching | None,
    loader: Loader,
) -> RoundData:
    """`target` is the source model's inference."""
    settings, labels = recipe.pairing, task.source_labels
    if settings is None:
        return RoundData()
    if teaching:
        pairing = taught_pairs(teaching(), labels, settings, loader.device, task.hints)
    else:
        pairing = make_pairs(
            source_model.method.predict_domain(task.source, loader).features,
            labels,
            target.features,
            target.probabilities,
            settings,
            pretrained=reference,
            device=loader.device,
            hints=task.hints,
        )
    return RoundData(pairing.pairs, pairing.pseudo_labels)


def _image_set(domain: Domain) -> ImageSet:
    paths = [image.entry.path for image in domain.images]
    return ImageSet(paths, [image.sha256 for image in domain.images], domain.decodings)
