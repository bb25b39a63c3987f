"""Recommends one model for each seed of a task. It has no access to target labels."""

from pcam.evaluation.label_free import Candidate
from pcam.evaluation.verdict import decide
from pcam.formats import read_json, write_json

from ..common import layout
from ..common.stage import Stage
from ..common.tables import read_table
from ..judging import read_judge


def run(stage: Stage, source: str, target: str) -> None:
    verdicts = {}
    for seed in stage.param("seeds"):
        candidates = {}
        for method in sorted(stage.param("methods"), key=lambda name: name != layout.BASELINE):
            record = stage.input(layout.Run(source, target, method, seed).record)
            table = read_table(record / "predictions.parquet", "probabilities", "reference")
            candidates[method] = Candidate(
                table["probabilities"].argmax(axis=1), table["reference"]
            )
        baseline = layout.Run(source, target, layout.BASELINE, seed)
        classes = read_json(stage.input(baseline.model / "model.json"))["classes"]
        judge = read_judge(stage.input(layout.features(source, target, seed)))
        verdicts[str(seed)] = decide(judge, candidates, classes)._asdict()
    write_json(layout.verdict(source, target), {"seeds": verdicts})
