"""A model's answers against true labels. Figures are percentages.

Both are class numbers, and the number after the last class stands for an image of no class.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel, Field

from pcam.inputs.classes import join_classes
from pcam.judging.metrics import accuracy, confusion_matrix

UNLABELLED = -1
_BINS = 10
_COVERAGE_POINTS = 20


class ForeignScores(BaseModel):
    """Where some labelled images are of no class of the model's."""

    images: int
    rejected: float
    accuracy_of_all: float
    """Over every labelled image. A foreign one is right if it was called unknown."""
    h_score: float
    """The harmonic mean of `rejected` and the class mean."""


class Scores(BaseModel):
    """Over the labelled images of the model's classes. To call one unknown is a mistake."""

    images: int
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    mean_class_accuracy: float
    unscored: int
    """All other images: those without a label, of no class, or given for training."""
    confusion: list[tuple[int, int, int]]
    """A true class, an answer and their count, wherever that is above 0."""
    foreign: ForeignScores | None = None
    calibration_error: float | None = None
    reliability: list[tuple[float, float, int]] = Field(default_factory=list)
    """The mean confidence, the accuracy and the count, of each tenth of the scale that is used."""
    coverage: list[tuple[float, float]] = Field(default_factory=list)
    """A share of the images, taken from the most confident down, and the accuracy on it."""


def true_numbers(
    names: Sequence[str | None], classes: Sequence[str], mapping: Mapping[str, str]
) -> np.ndarray:
    """If no name is a class, the names are taken for mere folders, and nothing is labelled."""
    join = join_classes(classes, sorted({name for name in names if name is not None}), mapping)
    other = len(classes) if join.index else UNLABELLED
    return np.array([UNLABELLED if n is None else join.index.get(n, other) for n in names], int)


def score(truth: np.ndarray, probabilities: np.ndarray, classes: int) -> Scores | None:
    """`probabilities` has a column for each answer. None if no image is of a class."""
    answers, known = probabilities.argmax(axis=1), (truth != UNLABELLED) & (truth < classes)
    if not known.any():
        return None
    confusion = confusion_matrix(truth[known], answers[known], classes + 1)
    figures = accuracy(confusion)
    # A model that cannot say unknown is scored on its classes alone, as its accuracy is.
    judged = known if probabilities.shape[1] == classes else truth != UNLABELLED
    confidence, right = probabilities.max(axis=1)[judged], (answers == truth)[judged]
    bins = _reliability(confidence, right)
    return Scores(
        **figures._asdict(),
        unscored=int((~known).sum()),
        confusion=[(int(i), int(j), int(confusion[i, j])) for i, j in np.argwhere(confusion)],
        foreign=_foreign(truth, answers, classes, figures.mean_class_accuracy),
        calibration_error=sum(abs(said - true) * n for said, true, n in bins) / len(right),
        reliability=bins,
        coverage=_coverage(confidence, right),
    )


def _foreign(
    truth: np.ndarray, answers: np.ndarray, classes: int, class_mean: float
) -> ForeignScores | None:
    foreign, right = truth == classes, answers == truth
    if not foreign.any():
        return None
    rejected = 100 * float(right[foreign].mean())
    return ForeignScores(
        images=int(foreign.sum()),
        rejected=rejected,
        accuracy_of_all=100 * float(right[truth != UNLABELLED].mean()),
        h_score=2 * rejected * class_mean / ((rejected + class_mean) or 1),
    )


def _reliability(confidence: np.ndarray, right: np.ndarray) -> list[tuple[float, float, int]]:
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return [
        (100 * float(confidence[rows].mean()), 100 * float(right[rows].mean()), int(rows.sum()))
        for rows in (bins == each for each in np.unique(bins))
    ]


def _coverage(confidence: np.ndarray, right: np.ndarray) -> list[tuple[float, float]]:
    totals = np.cumsum(right[np.argsort(-confidence, kind="stable")])
    steps = np.arange(1, _COVERAGE_POINTS + 1)
    counts = np.unique(-(-steps * len(right) // _COVERAGE_POINTS)).tolist()
    return [(100 * n / len(right), 100 * float(totals[n - 1]) / n) for n in counts]
