"""The label-free judge of a task, from what `extract` stored."""

from pathlib import Path

from pcam.evaluation.label_free import Candidate, Judge

from .features import SourceFeatures, TargetFeatures


def read_judge(features: Path) -> Judge:
    source, target = SourceFeatures(features), TargetFeatures(features)
    baseline = Candidate(target.probabilities.argmax(axis=1), target.reference)
    return Judge(source.reference, source.label, baseline)
