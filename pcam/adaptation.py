"""`pcam.adapt`: the whole recipe in one call, in memory."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pcam.config.experiment import Experiment
from pcam.config.overrides import override
from pcam.config.presets import machine_preset, preset_text
from pcam.config.recipes import resolve_recipes
from pcam.config.yaml_text import parse_yaml
from pcam.data.batches import RoundData
from pcam.data.given import PathLike
from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.devices import pick_device
from pcam.encoders.backbone import load_backbone
from pcam.encoders.cards import describe_teachers
from pcam.encoders.class_names import class_texts
from pcam.encoders.reference import domain_reference
from pcam.encoders.teacher_features import encode_domain
from pcam.errors import UserError, memory_advice
from pcam.inputs.domain import Domain, domain_names
from pcam.inputs.find import check_columns
from pcam.judging.verdict import Verdict
from pcam.judging.wording import sentence
from pcam.labelling.teachers import Teachers
from pcam.methods import BASELINE, NAMES, find_method
from pcam.methods.base import Method
from pcam.methods.parts.frozen import FrozenMethod
from pcam.model import LEFT_OUT_SCORE, Classifier
from pcam.settings import parse
from pcam.steps.adapt import Adapted, Recipe, StartingPoint
from pcam.steps.adapt import adapt as adapt_method
from pcam.steps.audit import audit_task
from pcam.steps.extract import TaskFeatures, extract
from pcam.steps.index import index
from pcam.steps.judge import FinishedModel, judge
from pcam.steps.label import Learning, label
from pcam.steps.pair import pair
from pcam.steps.preflight import DomainFacts, check_depth, source_notes, target_notes
from pcam.steps.pretrain import pretrain
from pcam.training.job import Training
from pcam.training.trainer import Trainer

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
    `{"seeds": [seed]}`. The model is on the CPU. Its weights and warnings are those of `pcam run`.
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
    recipes = resolve_recipes(experiment, [BASELINE, name])
    device, data = pick_device(experiment.runtime.device), experiment.data
    sources, targets, given = _paths(source), _paths([target]), _paths(experiment.target_labels)
    check_columns([*sources, *targets, *given], data.columns)
    names = domain_names(sources, targets[0])
    domains = index(sources, names[0], data, given, targets), index(targets, names[1], data)
    ours, theirs = map(_facts, names, domains)
    for note in source_notes(ours):
        log.warning("%s", note)
    with suppress(UserError):  # classes that cannot be joined matter only to a score
        for note in target_notes(ours, theirs, data.class_mapping):
            log.warning("%s", note)
    recipe = replace(recipes[name], settings=recipes[name].settings.for_task(*names))
    with memory_advice(), torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        model, verdict = _take_steps(
            experiment, {BASELINE: recipes[BASELINE], name: recipe}, *domains
        )
    for finding in verdict.notes:
        log.warning("%s", sentence(finding))
    for each, findings in verdict.warnings.items():
        for finding in findings:
            log.warning(
                "%s, %s to %s, seed %d: %s", each, *names, *experiment.seeds, sentence(finding)
            )
    return model.cpu().eval()


def _paths(given: PathLike | Sequence[PathLike]) -> list[Path]:
    several = [given] if isinstance(given, str | os.PathLike) else given
    return [Path(each).expanduser() for each in several]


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


def _take_steps(
    experiment: Experiment, recipes: Mapping[str, Recipe], source: Domain, target: Domain
) -> tuple[Classifier, Verdict]:
    """`recipes` has the source model's first. The model is that of the last."""
    (seed,), runtime, (*_, wanted) = experiment.seeds, experiment.runtime, recipes.values()
    table = ImageTable.of(
        _images(source),
        source.labels,
        _images(target),
        source.given,
        experiment.unknown,
        experiment.share_aside,
        experiment.known_loss,
    )
    backbone = load_backbone(experiment.backbone, experiment.preprocessing)
    own = load_backbone(wanted.backbone, wanted.preprocessing) if wanted.backbone else None
    if wanted.training:
        check_depth(wanted.base, wanted.training.frozen_blocks, (own or backbone).card.blocks)
    domains, teachers = {"the source": _images(source), "the target": table.target}, None
    if settings := wanted.teachers:
        class_texts(table.classes, settings.descriptions)  # refuses before the long work
        cards = describe_teachers(settings.encoders, settings.patches if source.given else None)
        if issubclass(wanted.kind, FrozenMethod):
            wanted.kind.choose(cards)  # and so does this
        ours, theirs = (encode_domain(each, cards, runtime, name) for name, each in domains.items())
        teachers = Teachers.of(settings, cards, ours, theirs, table)

    source_model = pretrain(table, backbone, experiment.pretrain, seed, runtime, _train)
    views = [
        domain_reference(each, backbone, experiment.reference, runtime) for each in domains.values()
    ]
    task = TaskFeatures(table, extract(source_model, table, views[0], views[1], runtime), teachers)
    learning = Learning(experiment.learning, backbone, seed, runtime, _train)
    if wrong := len(audit_task(task).rows):
        log.info("%d of the source's labels look wrong. `pcam.audit` lists such images.", wrong)
    labels, first_round, finished = label(task, learning), RoundData(), {}
    labelling, course = labels.fused, labels.course
    if wanted.pairing:
        pairing = pair(task, labelling.labels, wanted.pairing, pick_device(runtime.device))
        first_round = RoundData(pairing.pairs, pairing.pseudo_labels)
    start = StartingPoint(source_model, backbone, own, experiment.reference, first_round, course)
    for name, recipe in recipes.items():
        adapted = adapt_method(recipe, task, labelling, start, seed, runtime, _train)
        finished[name] = for_judging(adapted)
    return adapted.model, judge(finished, table, task.extracted, labels.judged_by, course)


def _train(training: Training) -> Trainer:
    method = training.model.card.method
    return training.run("pretraining on the source" if method == BASELINE else method)


def for_judging(adapted: Adapted) -> FinishedModel:
    model, target, reference, _, in_crops = adapted
    labels, answers = (
        each.logits.argmax(dim=1).numpy() for each in (target, model.conclude(target))
    )
    rejected, left_out = answers == len(model.classes), model.card.provenance.get(LEFT_OUT_SCORE)
    return FinishedModel(
        model.card.method,
        labels,
        rejected,
        reference.numpy(),
        in_crops,
        left_out,
        model.card.architecture is not None,
    )


def _facts(name: str, domain: Domain) -> DomainFacts:
    hashes = {image.sha256 for image in domain.images} - domain.given.keys()
    return DomainFacts(name, domain.summary, hashes)


def _images(domain: Domain) -> ImageSet:
    paths = [image.entry.path for image in domain.images]
    return ImageSet(paths, [image.sha256 for image in domain.images], domain.decodings)
