"""Scores of a model's predictions on the target, which need no target labels."""

from collections.abc import Sequence

import numpy as np


def information(probabilities: np.ndarray) -> float:
    """The entropy of the mean prediction less the mean entropy, as a share of its greatest."""
    classes = probabilities.shape[1]
    if classes < 2:
        return 0.0
    gain = _entropy(probabilities.mean(axis=0)) - _entropy(probabilities).mean()
    return float(gain / np.log(classes))


def agreement(candidates: Sequence[np.ndarray]) -> list[float]:
    """How often each candidate's label is that of the mean of all (Hu et al., NeurIPS 2024)."""
    consensus = sum(candidates[1:], candidates[0]).argmax(axis=1)
    return [float((each.argmax(axis=1) == consensus).mean()) for each in candidates]


class ReverseValidation:
    """If labels on the target are right, its class centres classify the labelled source.

    The features are ones that no candidate has trained, centred in each domain.
    """

    def __init__(self, source: np.ndarray, source_labels: np.ndarray, target: np.ndarray) -> None:
        self._source, self._target = _centred(source), _centred(target)
        self._source_labels = source_labels

    def __call__(self, probabilities: np.ndarray) -> float:
        labels, classes = probabilities.argmax(axis=1), probabilities.shape[1]
        centres = np.zeros((classes, self._target.shape[1]), dtype=self._target.dtype)
        np.add.at(centres, labels, self._target)
        similarity = self._source @ _unit(centres).T
        similarity[:, np.bincount(labels, minlength=classes) == 0] = -np.inf
        return float((similarity.argmax(axis=1) == self._source_labels).mean())


def _entropy(probabilities: np.ndarray) -> np.ndarray:
    return -(probabilities * np.log(np.maximum(probabilities, 1e-12))).sum(axis=-1)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def _centred(features: np.ndarray) -> np.ndarray:
    features = _unit(features)
    return _unit(features - features.mean(axis=0))
