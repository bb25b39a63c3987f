"""Estimates, unseen kinds, drift and wrong labels: `python -m benchmarks.trust DIR`.

DIR holds the outputs of `benchmarks.domains`, and PCAM_DATA names the folder of the data sets.
"""

import os
import random
from argparse import ArgumentParser
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.cases import Case, read_case
from benchmarks.changes import CHANGES
from benchmarks.estimates import estimate_tables
from benchmarks.markdown import table
from benchmarks.outputs import read_outputs, stored
from benchmarks.presets import preset_experiment
from benchmarks.tasks import NAMED
from pcam.data.given import GivenImage
from pcam.data.images import read_image
from pcam.devices import autocast, fastest_precision
from pcam.encoders.cards import describe_teachers
from pcam.encoders.teacher_features import encode_domain
from pcam.familiar.classes import DistanceLimit
from pcam.familiar.drift import DriftWatch
from pcam.labelling.wrong_labels import wrong_labels
from pcam.model import Classifier, load

_STUDENT = "pcam"
_BATCH, _MOST_NEW, _DRAWS, _FOREIGN_IN_A_BATCH = 100, 300, 20, 30
_COSTLY, _KNOWN_LOSS, _SWAPPED = 0.1, 0.05, 0.08


class Seen(NamedTuple):
    """What a `DriftWatch` takes."""

    pixels: Tensor
    features: Tensor
    logits: Tensor


class Sightings(NamedTuple):
    new: Seen
    truth: Tensor
    changed: dict[str, Seen]
    """The first of `new`, after each change."""
    foreign: Seen | None


def sight(model: Classifier, case: Case, changes: bool) -> Sightings:
    def seen(images: Iterable[GivenImage]) -> Seen:
        batches: list[tuple[Tensor, ...]] = []
        with autocast(cpu := torch.device("cpu"), fastest_precision(cpu, 384)):
            for _ in model.stream(images, watch=lambda *batch: batches.append(batch)):
                pass
        pixels, features, logits = map(torch.cat, zip(*batches, strict=True))
        return Seen((255 * pixels).round().byte(), features.float(), logits.float())

    assert case.new
    new = case.new.sample(_MOST_NEW)
    first = [*map(read_image, new.images.paths[:_BATCH])]
    changed = {name: seen(map(change, first)) for name, change in CHANGES.items() if changes}
    foreign = case.foreign and seen(case.foreign.sample(_MOST_NEW).images.paths)
    return Sightings(seen(new.images.paths), case.truth(new), changed, foreign)


def drifts(model: Classifier, *parts: Seen) -> bool:
    assert model.card.target
    watch = DriftWatch(model.card.target, model.classes)
    for pixels, features, logits in parts:
        watch(pixels / 255, features, logits)
    return watch.result().drifted


def drift_row(model: Classifier, found: Sightings) -> tuple[int, dict[str, bool]]:
    """The false alarms, and whether each costly change was found."""

    def drawn(seen: Seen, count: int, seed: int) -> Seen:
        rows = random.Random(seed).sample(range(len(seen.logits)), count)
        return Seen(*(each[rows] for each in seen))

    def accuracy(seen: Seen) -> float:
        return float((seen.logits.argmax(dim=1)[:_BATCH] == found.truth[:_BATCH]).float().mean())

    alarms = sum(drifts(model, drawn(found.new, _BATCH, seed)) for seed in range(_DRAWS))
    costly = {
        name: drifts(model, seen)
        for name, seen in found.changed.items()
        if round(accuracy(found.new) - accuracy(seen), 4) >= _COSTLY
    }
    if found.foreign:
        known = drawn(found.new, _BATCH - _FOREIGN_IN_A_BATCH, 0)
        costly["foreign"] = drifts(model, known, drawn(found.foreign, _FOREIGN_IN_A_BATCH, 0))
    return alarms, costly


def rejection_row(model: Classifier, new: Seen, foreign: Seen) -> list[float]:
    """By the confidence and by the distance at an exact loss, and then at the model's limit."""
    summary = model.card.target
    assert summary
    doubts = [-each.logits.log_softmax(dim=1).amax(dim=1) for each in (new, foreign)]
    distances = [summary.classes.distances(each.features) for each in (new, foreign)]
    marked = [other > known.quantile(1 - _KNOWN_LOSS) for known, other in (doubts, distances)]
    limit = DistanceLimit.losing(_KNOWN_LOSS, summary.distances.tensor()).distance
    marked += [each > limit for each in reversed(distances)]
    return [100 * float(each.float().mean()) for each in marked]


def audit_row(case: Case) -> list[float]:
    """The swapped labels at the top of the list, over five draws, and those listed without any."""
    experiment, labels, found = preset_experiment("cpu"), case.truth(case.source), []
    assert experiment.teachers
    cards = describe_teachers(experiment.teachers.encoders, None)
    views = encode_domain(case.source.images, cards, experiment.runtime, "the source")
    count, classes = round(_SWAPPED * len(labels)), int(labels.max()) + 1
    for seed in range(5):
        chance, swapped = torch.Generator().manual_seed(seed), labels.clone()
        rows = torch.randperm(len(labels), generator=chance)[:count]
        swapped[rows] = (
            labels[rows] + torch.randint(1, classes, (count,), generator=chance)
        ) % classes
        listed = wrong_labels(views, swapped).rows[: int(1.5 * count)]
        found.append(float(torch.isin(rows, listed).float().mean()))
    return [100 * mean(found), 100 * len(wrong_labels(views, labels).rows) / len(labels)]


def tables(folder: Path, data: Path) -> Iterator[str]:
    cases, rejections, audits, drifting = read_outputs(folder), {}, {}, {}
    yield from estimate_tables(cases)
    for task, variant in (key for key in cases if key[1] in ("whole", "fewer_classes")):
        case, place = read_case(data, NAMED[task], variant), folder / task / variant
        if is_whole := variant == "whole":
            audits[task] = audit_row(case)
        if not (case.new and (place / "models" / _STUDENT).exists()):
            continue
        model = load(place / "models" / _STUDENT)
        found = stored(place / "sightings.pt", partial(sight, model, case, is_whole))
        if found.foreign:
            rejections[task] = rejection_row(model, found.new, found.foreign)
        if is_whole:
            drifting[task] = drift_row(model, found)
    rows = ["By confidence", "By distance", "At the model's limit", "Known images lost there"]
    yield _with_means("Foreign images rejected", rows, rejections)
    yield _with_means("Audit", ["Swapped labels found", "Listed without swaps"], audits)
    yield table(
        ["Drift", f"False alarms of {_DRAWS}", "Costly changes", "Missed"],
        *(
            [task, str(alarms), str(len(costly)), ", ".join(n for n in costly if not costly[n])]
            for task, (alarms, costly) in drifting.items()
        ),
    )


def _with_means(title: str, names: list[str], columns: dict[str, list[float]]) -> str:
    rows = zip(names, zip(*columns.values(), strict=True), strict=False)
    cells = ([name, *(f"{each:.1f}" for each in (*row, mean(row)))] for name, row in rows)
    return table([title, *columns, "Mean"], *cells)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path)
    for each in tables(parser.parse_args().folder, Path(os.environ["PCAM_DATA"])):
        print(each, end="\n\n", flush=True)


if __name__ == "__main__":
    main()
