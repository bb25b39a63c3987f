"""Trains the papers' methods in memory, without teachers, DVC, Prefect, MLflow or FAISS."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import torch

from pcam.config.experiment import Experiment
from pcam.config.recipes import resolve_recipes
from pcam.config.yaml_text import parse_yaml
from pcam.data.batches import RoundData
from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.data.views import foreground_rate
from pcam.encoders.backbone import load_backbone
from pcam.encoders.reference import ReferenceFeatures
from pcam.files import replacing
from pcam.hashing import digest
from pcam.inputs.domain import index_domain
from pcam.methods import BASELINE
from pcam.model import Classifier, load
from pcam.steps.adapt import StartingPoint, adapt
from pcam.steps.extract import TaskFeatures, extract
from pcam.steps.label import label
from pcam.steps.pretrain import pretrain
from pcam.training.checkpoints import Checkpoints
from pcam.training.job import Training
from pcam.training.trainer import Trainer

from .presets import preset_experiment


class Outcome(NamedTuple):
    method: str
    seed: int
    accuracies: list[float]
    """After each round."""
    box_areas: list[float]
    """The source's and the target's foreground rate, in the last round."""
    training_seconds: float
    test_seconds: float


class PaperTask:
    """One task and seed. `folder` keeps what is done, by its settings and images, not its code."""

    def __init__(
        self, experiment: Experiment, source: Path, target: Path, seed: int, folder: Path
    ) -> None:
        self._experiment, self._seed, self._folder = experiment, seed, folder
        self._names = [each.stem.partition("_")[0] for each in (source, target)]
        domains = [index_domain([path], path.name, 0) for path in (source, target)]
        self._source, self._target = (
            ImageSet([i.entry.path for i in each.images], [i.sha256 for i in each.images])
            for each in domains
        )
        self._table = ImageTable.of(self._source, domains[0].labels, self._target)
        self._truth = torch.tensor([self._table.classes.index(str(n)) for n in domains[1].labels])
        self._backbone = load_backbone(experiment.backbone, experiment.preprocessing)
        self._loader = experiment.runtime.loader(self._backbone.card.preprocessing)
        shaping = experiment.model_dump(
            mode="json", include={"backbone", "preprocessing", "pretrain"}
        )
        self._source_key = digest([shaping, self._source.hashes, domains[0].labels, seed])

    def outcome(self, name: str) -> Outcome:
        recipe = resolve_recipes(self._experiment, [name])[name]
        key = digest([self._source_key, self._target.hashes, name, repr(recipe)])
        if name == BASELINE:
            return Outcome(**_kept(self._folder / f"{key}.json", self._score_source_model))
        return Outcome(**_kept(self._folder / f"{key}.json", lambda: self._adapt(name, key)))

    @cached_property
    def _source_model(self) -> Classifier:
        folder, experiment = self._folder / self._source_key, self._experiment
        if not (folder / "model.safetensors").exists():
            trainers: list[Trainer] = []
            model = pretrain(
                self._table,
                self._backbone,
                experiment.pretrain,
                self._seed,
                experiment.runtime,
                self._train(self._source_key, trainers),
            )
            model.card.provenance["seconds"] = trainers[0].seconds
            model.save(folder)
        return load(folder).to(self._loader.device)

    @cached_property
    def _features(self) -> TaskFeatures:
        # The methods' own pairing uses no reference features here, and nothing is judged.
        ours, theirs = (
            ReferenceFeatures(each, self._loader, None).each_view()
            for each in (self._source, self._target)
        )
        found = extract(self._source_model, self._table, ours, theirs, self._experiment.runtime)
        return TaskFeatures(self._table, found, None)

    def _score_source_model(self) -> Outcome:
        model = self._source_model
        started = perf_counter()
        found = model.method.predict_domain(self._target, model.method.as_shipped(self._loader))
        accuracy, seconds = self._accuracy(found.logits.argmax(dim=1)), perf_counter() - started
        trained = model.card.provenance["seconds"]
        return Outcome(BASELINE, self._seed, [accuracy], [1, 1], trained, seconds)

    def _adapt(self, name: str, key: str) -> Outcome:
        experiment, trainers = self._experiment, list[Trainer]()
        recipe, first = resolve_recipes(experiment, [name])[name], deepcopy(self._source_model)
        own = load_backbone(recipe.backbone, recipe.preprocessing) if recipe.backbone else None
        adapt(
            replace(recipe, settings=recipe.settings.for_task(*self._names)),
            self._features,
            label(self._features).fused,
            StartingPoint(first, self._backbone, own, experiment.reference, RoundData()),
            self._seed,
            experiment.runtime,
            self._train(key, trainers),
        )
        (trainer,) = trainers
        last, view = trainer.round_data or RoundData(), self._loader.preprocessing
        areas = [foreground_rate(each, view) for each in (last.source_boxes, last.target_boxes)]
        rounds = [*map(self._accuracy, trainer.round_labels)]
        return Outcome(name, self._seed, rounds, areas, trainer.seconds, trainer.test_seconds)

    def _train(self, key: str, trainers: list[Trainer]) -> Callable[[Training], Trainer]:
        def train(training: Training) -> Trainer:
            every = self._experiment.runtime.checkpoint_seconds
            checkpoints = Checkpoints(self._folder / "checkpoints" / key, every)
            trainers.append(
                replace(training, judge=None).run(training.model.card.method, checkpoints)
            )
            return trainers[-1]

        return train

    def _accuracy(self, guesses: torch.Tensor) -> float:
        return 100 * (guesses == self._truth).float().mean().item()


def _kept(path: Path, work: Callable[[], Outcome]) -> dict[str, Any]:
    if not path.exists():
        text = json.dumps(work()._asdict())
        with replacing(path) as draft:
            draft.write_text(text)
    return json.loads(path.read_text())


def add_setting_options(parser: ArgumentParser, preset: str) -> None:
    parser.add_argument("--preset", default=preset)
    parser.add_argument("--changes", type=Path, help="a YAML file of dotted keys and their values")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")


def given_experiment(given: Namespace) -> Experiment:
    changes = parse_yaml(given.changes.read_text(encoding="utf-8")) if given.changes else {}
    for key, _, value in (each.partition("=") for each in given.set):
        changes[key] = parse_yaml(value)
    return preset_experiment(given.preset, changes)
