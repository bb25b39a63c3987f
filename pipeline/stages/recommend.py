"""Recommends one model for each seed of a task. It has no access to the labels that score."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from time import perf_counter

import torch

from pcam.judging.metrics import Cost, Finding
from pcam.judging.wording import sentence
from pcam.model import load
from pcam.steps.audit import audit_task
from pcam.steps.judge import FinishedModel, judge

from ..store import layout
from ..store.plans import LabellingPlan
from ..store.pseudo_labels import labels_in_crops, read_course, teachers_labels
from ..store.results import LabelFreeScores, Verdict, Verdicts
from ..store.runs import ModelFacts, Predictions
from ..store.stage import Stage
from ..store.task_features import read_task

_BATCH, _TRIES, _ENOUGH_SECONDS = 4, 5, 1.0


def run(stage: Stage, source: str, target: str) -> None:
    methods = sorted(stage.param("methods"), key=lambda name: name != layout.BASELINE)
    runs = [[layout.Run(source, target, m, seed) for m in methods] for seed in stage.param("seeds")]
    costs = {each.method: _cost(stage.input(each.model)) for each in runs[0]}
    verdicts = {str(each[0].seed): _verdict(stage, each, costs) for each in runs}
    Verdicts(seeds=verdicts).write(layout.verdict(source, target))


def _verdict(stage: Stage, runs: Sequence[layout.Run], costs: Mapping[str, Cost]) -> Verdict:
    task = read_task(stage, runs[0], LabellingPlan.read(stage.input(layout.LABELLING_PLAN)))
    stage.input(runs[0].labels)
    models = {each.method: _finished(stage, each) for each in runs}
    course, wrong = read_course(runs[0].labels), len(audit_task(task).rows)
    found = judge(models, task.table, task.extracted, teachers_labels(runs), course)
    labels = {"count": wrong, "images": task.table.source_rows.stop}
    doubt = "wrong_labels" if task.teachers else "doubted_labels"
    return Verdict(
        recommended=found.recommended,
        reason=sentence(found.reason),
        scores={n: LabelFreeScores(score=e.score, **e._asdict()) for n, e in found.scores.items()},
        warnings={name: [*map(sentence, each)] for name, each in found.warnings.items()},
        best_small=found.best_small,
        costs=dict(costs),
        estimates=dict(found.estimates),
        gaps=dict(found.gaps),
        withheld=sentence(found.withheld) if found.withheld else None,
        notes=[*map(sentence, found.notes)],
        wrong_labels=wrong,
        audit=sentence(Finding(doubt if wrong else "no_wrong_labels", **labels)),
    )


def _finished(stage: Stage, run: layout.Run) -> FinishedModel:
    facts, stored = ModelFacts.of(stage.input(run.model)), Predictions(stage.input(run.record))
    return FinishedModel(
        facts.method,
        stored.probabilities.argmax(axis=1),
        stored.answer_probabilities().argmax(axis=1) == len(facts.classes),
        stored.reference,
        labels_in_crops(run),
        facts.provenance.left_out_score,
        facts.architecture is not None,
    )


@torch.no_grad()
def _cost(folder: Path) -> Cost:
    """The fastest of a few small batches, after one image has warmed the model up."""
    model, seconds = load(folder), list[float]()
    images = torch.rand(_BATCH, 3, model.input_size, model.input_size)
    model(images[:1])
    while len(seconds) < _TRIES and sum(seconds) < _ENOUGH_SECONDS:
        start = perf_counter()
        model(images)
        seconds.append(perf_counter() - start)
    size = (folder / layout.MODEL_WEIGHTS).stat().st_size
    return Cost(megabytes=size / 1e6, milliseconds=1e3 * min(seconds) / _BATCH)
