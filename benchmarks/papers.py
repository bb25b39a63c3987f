"""The papers' methods on one task, in memory: `python -m benchmarks.papers SOURCE TARGET`.

SOURCE and TARGET are folders or lists, whose names start as the preset names their domains. Each
method runs without teachers. It needs neither DVC, Prefect, MLflow nor FAISS.
"""

import json
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from statistics import mean, stdev
from time import perf_counter
from typing import NamedTuple

import torch

from pcam.config.experiment import Experiment
from pcam.config.recipes import resolve_recipes
from pcam.config.yaml_text import parse_yaml
from pcam.data.batches import RoundData
from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.data.views import box_area
from pcam.encoders.backbone import load_backbone
from pcam.encoders.reference import ReferenceFeatures
from pcam.inputs.domain import index_domain
from pcam.methods import BASELINE
from pcam.steps.adapt import StartingPoint, adapt
from pcam.steps.extract import TaskFeatures, extract
from pcam.steps.label import label
from pcam.steps.pretrain import pretrain
from pcam.training.job import Training
from pcam.training.trainer import Trainer

from .presets import preset_experiment


class Outcome(NamedTuple):
    method: str
    seed: int
    accuracies: list[float]
    """After each round."""
    foreground_rate: float
    training_seconds: float
    test_seconds: float


def outcomes(given: Namespace) -> Iterator[Outcome]:
    experiment, names = _experiment(given), given.methods.split(",")
    recipes, runtime = resolve_recipes(experiment, names), experiment.runtime
    domains = [index_domain([path], path.name, 0) for path in (given.source, given.target)]
    source, target = (
        ImageSet([i.entry.path for i in each.images], [i.sha256 for i in each.images])
        for each in domains
    )
    images = ImageTable.of(source, domains[0].labels, target)
    truth = torch.tensor([images.classes.index(str(name)) for name in domains[1].labels])
    backbone = load_backbone(experiment.backbone, experiment.preprocessing)
    loader = runtime.loader(backbone.card.preprocessing)
    # The methods' own pairing uses no reference features here, and nothing is judged.
    ours, theirs = (ReferenceFeatures(each, loader, None).each_view() for each in (source, target))
    trainers: list[Trainer] = []

    def train(training: Training) -> Trainer:
        trainers.append(replace(training, judge=None).run(training.model.card.method))
        return trainers[-1]

    def outcome(name: str, seed: int, guesses: list[torch.Tensor], seconds: float) -> Outcome:
        rounds = [100 * (each == truth).float().mean().item() for each in guesses]
        trainer = trainers.pop()
        boxes = (trainer.round_data or RoundData()).target_boxes
        whole = loader.preprocessing.centre_crop**2
        kept = 1 if boxes is None else box_area(boxes).mean().item() / whole
        return Outcome(name, seed, rounds, kept, trainer.seconds, seconds)

    for seed in experiment.seeds:
        first = pretrain(images, backbone, experiment.pretrain, seed, runtime, train)
        started = perf_counter()
        guess = first.method.predict_domain(target, loader).logits.argmax(dim=1)
        yield outcome(BASELINE, seed, [guess], perf_counter() - started)
        task = TaskFeatures(images, extract(first, images, ours, theirs, runtime), None)
        labelling = label(task).fused
        for name in names:
            recipe = recipes[name]
            own = load_backbone(recipe.backbone, recipe.preprocessing) if recipe.backbone else None
            start = StartingPoint(deepcopy(first), backbone, own, experiment.reference, RoundData())
            settings = recipe.settings.for_task(_name(given.source), _name(given.target))
            adapt(replace(recipe, settings=settings), task, labelling, start, seed, runtime, train)
            yield outcome(name, seed, trainers[-1].round_labels, trainers[-1].test_seconds)


def _name(domain: Path) -> str:
    return domain.stem.partition("_")[0]


def _experiment(given: Namespace) -> Experiment:
    changes = parse_yaml(given.changes.read_text(encoding="utf-8")) if given.changes else {}
    for key, _, value in (each.partition("=") for each in given.set):
        changes[key] = parse_yaml(value)
    return preset_experiment(given.preset, changes)


def table(found: list[Outcome]) -> str:
    def spread(values: list[float]) -> str:
        return f"{mean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")

    by_method = defaultdict(list)
    for outcome in found:
        by_method[outcome.method].append(outcome)
    rows = [("Method", "Last round", "Oracle", "Foreground", "Training", "Test"), ("---",) * 6]
    rows += [
        (
            f"`{name}`",
            spread([run.accuracies[-1] for run in runs]),
            spread([max(run.accuracies) for run in runs]),
            f"{mean(run.foreground_rate for run in runs):.2f}",
            f"{mean(run.training_seconds for run in runs):.0f} s",
            f"{mean(run.test_seconds for run in runs):.1f} s",
        )
        for name, runs in by_method.items()
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main(arguments: list[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--preset", default="office31")
    parser.add_argument("--methods", default="cdtrans,pcam,tvt,fftat")
    parser.add_argument("--changes", type=Path, help="a YAML file of dotted keys and their values")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    found = []
    for outcome in outcomes(parser.parse_args(arguments)):
        print(json.dumps(outcome._asdict()), flush=True)
        found.append(outcome)
    print(table(found))


if __name__ == "__main__":
    main()
