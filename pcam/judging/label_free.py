"""Scores of a model's labels for the target, which need no true ones.

They are taken in reference features, which no candidate has trained. In its own features, a
model that has learnt its mistakes well looks the best.
"""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

_VETO_DROP = 0.1
_TRUSTED_AGREEMENT = 0.5
_STARTS = 4
_IMAGES_CLUSTERED = 10_000


class Candidate(NamedTuple):
    """A model's label for each target image, and reference features of what it looked at."""

    labels: np.ndarray
    reference: np.ndarray


class Scores(NamedTuple):
    cluster_agreement: float
    reverse_validation: float
    vetoed: bool

    @property
    def score(self) -> float:
        """Higher is better. A vetoed model is 1 lower, and so below the others."""
        return self.cluster_agreement - self.vetoed


class Judge:
    """`source` are the source's reference features, and `baseline` is the source model."""

    def __init__(self, source: np.ndarray, source_labels: np.ndarray, baseline: Candidate) -> None:
        self.baseline = baseline
        self._source, self._source_labels = _centred(source), source_labels
        self._classes = int(source_labels.max()) + 1
        # The target may lack classes, and the source model's predictions are the only sign of it.
        self._counts = _less_strays(np.bincount(baseline.labels, minlength=self._classes))
        self._clustered: tuple[np.ndarray, list[np.ndarray]] | None = None
        # Clusters that have little to do with the source model's classes may be backgrounds, so
        # a model that follows them is allowed less loss.
        trust = np.clip(self.cluster_agreement(baseline) / _TRUSTED_AGREEMENT, 0.2, 1)
        self._floor = self.reverse_validation(baseline) - _VETO_DROP * float(trust)

    def scores(self, candidate: Candidate) -> Scores:
        reverse = self.reverse_validation(candidate)
        return Scores(self.cluster_agreement(candidate), reverse, reverse < self._floor)

    def score(self, candidate: Candidate) -> float:
        return self.scores(candidate).score

    def cluster_agreement(self, candidate: Candidate) -> float:
        """Adjusted mutual information with k-means (Musgrave et al., 2022), over several starts.

        It cannot see classes that have swapped names, or clusters that follow the background.
        """
        rows = np.random.default_rng(0).permutation(len(candidate.labels))[:_IMAGES_CLUSTERED]
        if self._clustered is None or not np.array_equal(self._clustered[0], candidate.reference):
            features = _centred(candidate.reference)[rows]
            sizes = {self._classes, max(2, round(effective_classes(self._counts)))}
            self._clustered = candidate.reference, _clusterings(features, sizes)
        labels = candidate.labels[rows]
        with warnings.catch_warnings(action="ignore"):  # of many classes among few images
            return float(
                np.mean([adjusted_mutual_info_score(c, labels) for c in self._clustered[1]])
            )

    def reverse_validation(self, candidate: Candidate) -> float:
        """How well the centres of the target's predicted classes classify the labelled source.

        A class counts as much as the source model predicts it. This ranks good models badly, and
        exposes the failures that clustering cannot see.
        """
        target = _centred(candidate.reference)
        centres = np.zeros((self._classes, target.shape[1]), dtype=target.dtype)
        np.add.at(centres, candidate.labels, target)
        similarity = self._source @ normalize(centres).T
        similarity[:, np.bincount(candidate.labels, minlength=self._classes) == 0] = -np.inf
        labels = self._source_labels
        weights = self._counts[labels] / np.bincount(labels)[labels]
        return float(np.average(similarity.argmax(axis=1) == labels, weights=weights))


def effective_classes(counts: np.ndarray) -> float:
    """The number of equally frequent classes that has the same entropy."""
    shares = counts[counts > 0] / counts.sum()
    return float(np.exp(-(shares * np.log(shares)).sum()))


def typical_size(counts: np.ndarray) -> float:
    """The size of the class that the typical image is in."""
    return float(np.square(counts).sum() / counts.sum())


def _less_strays(counts: np.ndarray) -> np.ndarray:
    """A class under half the typical size is likely to be absent, and to hold only mistakes."""
    return counts * np.minimum(1, 2 * counts / typical_size(counts)) ** 2


def _clusterings(features: np.ndarray, sizes: set[int]) -> list[np.ndarray]:
    # On one thread, the result is the same on every run. Repeated images would draw a warning.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        return [
            KMeans(min(size, len(features)), n_init=1, random_state=seed).fit_predict(features)
            for size in sorted(sizes)
            for seed in range(_STARTS)
        ]


def _centred(features: np.ndarray) -> np.ndarray:
    features = normalize(features)
    return normalize(features - features.mean(axis=0))
