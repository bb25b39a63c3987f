"""Recommends one model for each seed of a task. It has no access to target labels."""

from pcam.evaluation.label_free import Candidate
from pcam.evaluation.verdict import decide

from ..store import layout
from ..store.judging import read_judge
from ..store.runs import ModelFacts, Predictions
from ..store.stage import Stage
from ..store.verdicts import Verdict, Verdicts


def run(stage: Stage, source: str, target: str) -> None:
    verdicts = {}
    for seed in stage.param("seeds"):
        candidates = {}
        for method in sorted(stage.param("methods"), key=lambda name: name != layout.BASELINE):
            table = Predictions(stage.input(layout.Run(source, target, method, seed).record))
            candidates[method] = Candidate(table.probabilities.argmax(axis=1), table.reference)
        baseline = layout.Run(source, target, layout.BASELINE, seed)
        classes = ModelFacts.of(stage.input(baseline.model)).classes
        judge = read_judge(stage.input(layout.features(source, target, seed)))
        verdicts[str(seed)] = Verdict(**decide(judge, candidates, classes)._asdict())
    Verdicts(seeds=verdicts).write(layout.verdict(source, target))
