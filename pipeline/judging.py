"""The label-free judge of a task, from what `extract` stored."""

from pathlib import Path

from pcam.evaluation.label_free import Candidate, Judge

from .common.tables import read_table


def read_judge(features: Path) -> Judge:
    source = read_table(features / "source.parquet", "reference", "label")
    target = read_table(features / "target.parquet", "reference", "probabilities")
    baseline = Candidate(target["probabilities"].argmax(axis=1), target["reference"])
    return Judge(source["reference"], source["label"], baseline)
