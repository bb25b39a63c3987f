"""Recommends one model for each seed of a task, and estimates each model's accuracy.

It has no access to the labels that score.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pcam.evaluation.choice import LEAST_GIVEN
from pcam.evaluation.cost import Cost
from pcam.evaluation.estimate import estimate_from_beliefs, withheld_message
from pcam.evaluation.label_free import Candidate
from pcam.evaluation.verdict import Taught, decide
from pcam.evaluation.warnings import foreign_warning

from ..store import layout
from ..store.domains import Images
from ..store.judging import read_judge
from ..store.runs import ModelFacts, Predictions, TeacherBeliefs
from ..store.stage import Stage
from ..store.verdicts import ModelCost, Verdict, Verdicts
from ..training.costs import measure_cost


def run(stage: Stage, source: str, target: str) -> None:
    methods = sorted(stage.param("methods"), key=lambda name: name != layout.BASELINE)
    runs = {
        seed: [layout.Run(source, target, method, seed) for method in methods]
        for seed in stage.param("seeds")
    }
    first = runs[stage.param("seeds")[0]]
    costs = {each.method: measure_cost(stage.input(each.model)) for each in first}
    verdicts = {str(seed): _verdict(stage, each, costs) for seed, each in runs.items()}
    Verdicts(seeds=verdicts).write(layout.verdict(source, target))


def _verdict(stage: Stage, runs: Sequence[layout.Run], costs: Mapping[str, Cost]) -> Verdict:
    source, target, _, seed = runs[0]
    facts, images = ModelFacts.of(stage.input(runs[0].model)), Images(layout.index(target))
    stage.input(images.file)
    tables = {each.method: Predictions(stage.input(each.record)) for each in runs}
    labels = {name: table.probabilities.argmax(axis=1) for name, table in tables.items()}
    answers, taught = tables[layout.BASELINE].answer_probabilities(), TeacherBeliefs.of_task(runs)
    can_reject = answers.shape[1] > len(facts.classes)
    foreign = answers.argmax(axis=1) == len(facts.classes)
    if taught:
        foreign = taught.foreign if can_reject else taught.beliefs().suspects

    # Foreign images form clusters that no model should follow, and copies prove nothing twice.
    judged = np.flatnonzero(~foreign | foreign.all())
    rows = judged[np.unique(images.sha256[judged], return_index=True)[1]]
    candidates = {n: Candidate(labels[n][rows], each.reference[rows]) for n, each in tables.items()}
    judge = read_judge(stage.input(layout.features(source, target, seed)), rows)
    unlabelled = rows[~np.isin(images.sha256[rows], facts.provenance.given_images)]
    outlook = _estimates(runs, labels, unlabelled, bool(facts.provenance.given_images))
    copies = len(judged) - len(rows)
    verdict = decide(
        judge,
        candidates,
        facts.classes,
        costs,
        copies,
        taught_on(runs, rows),
        left_out_scores(runs),
    )
    unheeded = bool(foreign.any()) and not can_reject
    return Verdict(
        **verdict._asdict(),
        **outlook,
        costs={method: ModelCost(**cost._asdict()) for method, cost in costs.items()},
        notes=[foreign_warning(foreign, "--unknown")] * unheeded,
    )


def taught_on(runs: Sequence[layout.Run], rows: np.ndarray) -> Taught | None:
    tables = {each.method: TeacherBeliefs.of_task([each]) for each in runs}
    own = {name: table.beliefs().select(rows) for name, table in tables.items() if table}
    if not own:
        return None
    # Variants have names of their own.
    teacher = next((e.method for e in runs if ModelFacts.of(e.model).method == "teacher"), None)
    return Taught(own[teacher] if teacher else next(iter(own.values())), own, teacher)


def left_out_scores(runs: Sequence[layout.Run]) -> dict[str, float]:
    """Empty without `teacher`, as only that is taken to gain more from labels than the baseline."""
    facts = {each.method: ModelFacts.of(each.model) for each in runs}
    given = len(facts[layout.BASELINE].provenance.given_images)
    if given < LEAST_GIVEN or all(each.method != "teacher" for each in facts.values()):
        return {}
    scores = {name: each.provenance.left_out_score for name, each in facts.items()}
    return {name: score for name, score in scores.items() if score is not None}


def _estimates(
    runs: Sequence[layout.Run],
    labels: Mapping[str, np.ndarray],
    rows: np.ndarray,
    labels_given: bool,
) -> dict[str, Any]:
    """A method that had the teachers look at its crops is measured by what they saw there."""
    taught = TeacherBeliefs.of_task(runs)
    bases = [ModelFacts.of(each.model).method for each in runs]
    seen = taught.beliefs().select(rows) if taught else None
    if withheld := withheld_message(seen, bases, labels_given):
        return {"withheld": withheld}
    estimates = {}
    for each in runs:
        table = TeacherBeliefs.of_task([each, *runs])
        assert table is not None
        beliefs = table.beliefs().select(rows)
        estimates[each.method] = estimate_from_beliefs(beliefs, labels[each.method][rows])
    return {"estimates": estimates}
