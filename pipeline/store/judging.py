"""The label-free judge of a task, from what `extract` stored."""

from pathlib import Path

import numpy as np

from pcam.evaluation.label_free import Candidate, Judge

from .features import SourceFeatures, TargetFeatures


def read_judge(features: Path, rows: np.ndarray | slice = slice(None)) -> Judge:
    """Of the target images at `rows`."""
    source, target = SourceFeatures(features), TargetFeatures(features)
    baseline = Candidate(target.probabilities[rows].argmax(axis=1), target.reference[rows])
    return Judge(source.reference, source.label, baseline)
