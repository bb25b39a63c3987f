"""Recommends one model for each seed of a task. It has no access to target labels."""

from pcam.evaluation.label_free import Candidate
from pcam.evaluation.verdict import decide

from ..store import layout
from ..store.judging import read_judge
from ..store.runs import ModelFacts, Predictions
from ..store.stage import Stage
from ..store.verdicts import ModelCost, Verdict, Verdicts
from ..training.costs import measure_cost


def run(stage: Stage, source: str, target: str) -> None:
    verdicts, first_seed = {}, stage.param("seeds")[0]
    costs = {
        method: measure_cost(stage.input(layout.Run(source, target, method, first_seed).model))
        for method in stage.param("methods")
    }
    for seed in stage.param("seeds"):
        candidates = {}
        for method in sorted(stage.param("methods"), key=lambda name: name != layout.BASELINE):
            table = Predictions(stage.input(layout.Run(source, target, method, seed).record))
            candidates[method] = Candidate(table.probabilities.argmax(axis=1), table.reference)
        baseline = layout.Run(source, target, layout.BASELINE, seed)
        classes = ModelFacts.of(stage.input(baseline.model)).classes
        judge = read_judge(stage.input(layout.features(source, target, seed)))
        verdicts[str(seed)] = Verdict(
            **decide(judge, candidates, classes, costs)._asdict(),
            costs={method: ModelCost(**cost._asdict()) for method, cost in costs.items()},
        )
    Verdicts(seeds=verdicts).write(layout.verdict(source, target))
