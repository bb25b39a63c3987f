"""The figures that judging deals in. Accuracies are percentages."""

import math
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

Z_95 = 1.959964


class Finding:
    """What judging has found, with its figures. `wording` has a sentence for each kind."""

    def __init__(self, kind: str, **facts: Any) -> None:
        self.kind, self.facts = kind, facts


class Cost(BaseModel):
    megabytes: float
    milliseconds: float
    """For an image, on one core of the CPU."""

    def __str__(self) -> str:
        return f"{self.megabytes:,.1f} MB, and {self.milliseconds:,.1f} ms an image"


class Accuracy(NamedTuple):
    images: int
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    mean_class_accuracy: float


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts, with a row for each true class."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, classes)


def accuracy(confusion: np.ndarray) -> Accuracy:
    """The class mean is over the classes that have images."""
    right, counts = confusion.diagonal(), confusion.sum(axis=1)
    correct, images = int(right.sum()), int(counts.sum())
    class_mean = float((right[counts > 0] / counts[counts > 0]).mean())
    low, high = wilson_interval(correct, images)
    return Accuracy(images, 100 * correct / images, 100 * low, 100 * high, 100 * class_mean)


def wilson_interval(correct: float, images: float) -> tuple[float, float]:
    """The 95% interval of a share, which holds for few images too."""
    z2 = Z_95**2
    centre = (correct + z2 / 2) / (images + z2)
    half = Z_95 * math.sqrt(correct * (images - correct) / images + z2 / 4) / (images + z2)
    return max(0.0, centre - half), min(1.0, centre + half)


def beyond_noise(ahead: tuple[float, int], behind: tuple[float, int]) -> bool:
    """Newcombe's (1998) 95% interval of a difference. On shared images, it errs towards silence."""
    (low, _), (_, high) = (wilson_interval(share * n, n) for share, n in (ahead, behind))
    return ahead[0] - behind[0] > math.hypot(ahead[0] - low, high - behind[0])
