"""Where the known classes lie in a model's features, and how far an image is from them."""

import math
from typing import Self

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from pcam.familiar.packed_array import PackedArray
from pcam.settings import Settings

_DIRECTIONS = 96
_SOURCE_WEIGHT = 2
"""A class's centre in the source counts as this many target images."""
_TAIL = 0.25
_STEEPNESS, _MOST_LOG_ODDS = 3, 20


class KnownClasses(Settings):
    """The Mahalanobis distance of unit features to the nearest centre (Lee et al., 2018)."""

    centres: PackedArray
    directions: PackedArray
    """Those in which a class varies most. The longer a row, the less its direction counts."""

    @classmethod
    def fit(cls, source: tuple[Tensor, Tensor], target: tuple[Tensor, Tensor]) -> Self:
        """Each domain is its features and their labels. The source has every class."""
        (ours, labels), (theirs, guesses) = source, target
        ours, theirs, classes = F.normalize(ours), F.normalize(theirs), int(labels.max()) + 1
        in_source = _sums(ours, labels, classes) / torch.bincount(labels)[:, None]
        sums, counts = _sums(theirs, guesses, classes), guesses.bincount(minlength=classes)[:, None]
        centres = (sums + _SOURCE_WEIGHT * in_source) / (counts + _SOURCE_WEIGHT)
        residuals = torch.cat([ours - in_source[labels], theirs - centres[guesses]])
        _, singular, directions = torch.linalg.svd(residuals, full_matrices=False)
        # Few images give a poor covariance, so it is mixed evenly with a round one.
        variances = singular.square()
        kept = (1 + variances / (variances.sum() / ours.shape[1] + 1e-12)).rsqrt()
        shrinking = (directions * (1 - kept).sqrt()[:, None])[:_DIRECTIONS]
        return cls(centres=PackedArray.of(centres), directions=PackedArray.of(shrinking))

    def whitened(self, vectors: Tensor) -> Tensor:
        directions = self.directions.tensor().to(vectors)
        return vectors - vectors @ directions.T @ directions

    def residuals(self, features: Tensor) -> Tensor:
        """Each image less its nearest centre."""
        unit, centres = F.normalize(features), self.centres.tensor().to(features)
        white = self.whitened(centres)
        nearness = self.whitened(unit) @ white.T - white.square().sum(dim=1) / 2
        return unit - centres[nearness.argmax(dim=1)]

    def distances(self, features: Tensor) -> Tensor:
        return self.whitened(self.residuals(features)).norm(dim=1)


class DistanceLimit(Settings):
    """Beyond `distance`, an image is of no class."""

    distance: float
    scale: PositiveFloat

    @classmethod
    def losing(cls, share: float, known: Tensor) -> Self:
        """An exponential tail through the furthest known images is steadier than their quantile."""
        furthest = known.topk(math.ceil(_TAIL * len(known)) + 1).values
        scale, beyond = float((furthest[:-1] - furthest[-1]).mean()), len(furthest) - 1
        # Solved for the mean loss, which allows for a scale that is estimated from few images.
        scales = beyond * ((len(furthest) / (len(known) + 1) / share) ** (1 / beyond) - 1)
        return cls(distance=float(furthest[-1]) + scale * scales, scale=max(scale, 1e-3))

    def log_odds(self, distances: Tensor) -> Tensor:
        odds = _STEEPNESS * (distances - self.distance) / self.scale
        return odds.clamp(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)


def _sums(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    return features.new_zeros(classes, features.shape[1]).index_add(0, labels, features)
