"""The label-free judge of a task, from what `extract` stored."""

from pathlib import Path

from pcam.evaluation.label_free import ReverseValidation
from pcam.evaluation.verdict import Judge

from .common.tables import read_table


def read_judge(features: Path) -> Judge:
    source = read_table(features / "source.parquet", "reference", "label")
    target = read_table(features / "target.parquet", "reference", "probabilities")
    reverse = ReverseValidation(source["reference"], source["label"], target["reference"])
    return Judge(reverse, target["probabilities"])
