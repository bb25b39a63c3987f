"""Recommends one model for each seed of a task. It has no access to the labels that score."""

from collections.abc import Mapping, Sequence

from pcam.errors import UserError
from pcam.judging.budget import Budget
from pcam.judging.metrics import Cost, Finding
from pcam.judging.wording import sentence
from pcam.steps.audit import audit_task
from pcam.steps.judge import FinishedModel, judge

from ..store import layout
from ..store.plans import BudgetPlan, LabellingPlan
from ..store.pseudo_labels import labels_in_crops, read_course, teachers_labels
from ..store.results import LabelFreeScores, Verdict, Verdicts
from ..store.runs import Costs, ModelFacts, Predictions
from ..store.stage import Stage
from ..store.task_features import read_task


def run(stage: Stage, source: str, target: str) -> None:
    methods = sorted(stage.param("methods"), key=lambda name: name != layout.BASELINE)
    runs = [[layout.Run(source, target, m, seed) for m in methods] for seed in stage.param("seeds")]
    verdicts = {str(each[0].seed): _verdict(stage, each) for each in runs}
    Verdicts(seeds=verdicts).write(layout.verdict(source, target))


def _verdict(stage: Stage, runs: Sequence[layout.Run]) -> Verdict:
    costs = {each.method: Costs.of(each) for each in runs}
    affordable = _affordable(BudgetPlan.read(stage.input(layout.BUDGET_PLAN)).budget, costs)
    task = read_task(stage, runs[0], LabellingPlan.read(stage.input(layout.LABELLING_PLAN)))
    stage.input(runs[0].labels)
    models = {each.method: _finished(stage, each) for each in runs}
    course, wrong = read_course(runs[0].labels), len(audit_task(task).rows)
    found = judge(models, task.table, task.extracted, teachers_labels(runs), course, affordable)
    labels = {"count": wrong, "images": task.table.source_rows.stop}
    doubt = "wrong_labels" if task.teachers else "doubted_labels"
    return Verdict(
        recommended=found.recommended,
        reason=sentence(found.reason),
        scores={n: LabelFreeScores(score=e.score, **e._asdict()) for n, e in found.scores.items()},
        warnings={name: [*map(sentence, each)] for name, each in found.warnings.items()},
        best_small=found.best_small,
        best_of_all=found.best_of_all,
        over_budget=[name for name in costs if name not in affordable],
        costs=costs,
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


def _affordable(budget: Budget, costs: Mapping[str, Cost]) -> list[str]:
    if not (names := [name for name, cost in costs.items() if budget.allows(cost)]):
        raise UserError(
            f"No model fits the budget of {budget}:\n"
            + "".join(f"  {name} takes {cost}.\n" for name, cost in costs.items())
            + "Raise the budget. `pcam run` trains a smaller student if there is one that fits."
        )
    return names
