"""Accuracy, for as many images as have labels. All figures are percentages."""

import math
from typing import NamedTuple

import numpy as np

Z_95 = 1.959964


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
