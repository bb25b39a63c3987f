"""What a few labelled target images teach: what the source gets wrong, and whom to believe."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.pseudo_labels.graph import nearest

_SOURCE_PENALTY, _GIVEN_PENALTY = 1.0, 0.3
_LEAST_SPREAD = 1e-3
# The weights of the source's classifier, the ridge regression and the names, before any label.
_PRIOR_MEANS, _PRIOR_DEVIATIONS = (0.7, 10.0, 0.0), (0.5, 5.0, 0.3)
_ITERATIONS = 50
_UNSURE, _SURE, _MOST_FROM_NEIGHBOURS = 0.55, 0.75, 0.75


class Labelled(NamedTuple):
    features: Tensor
    labels: Tensor


class Opinions(NamedTuple):
    """Three sets of scores for some images, each (images, classes)."""

    source: Tensor
    ridge: Tensor
    names: Tensor


class Taught(NamedTuple):
    logits: Tensor
    left_out: float
    """The mean probability of a given image's label, with that label left out of the regression."""


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    return features.mean(dim=0), features.std(dim=0, correction=0).clamp(min=_LEAST_SPREAD)


def standardised(features: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    return F.normalize((features - mean) / spread, dim=1)


def ridge_scores(
    source: Labelled, given: Labelled, target: Tensor, classes: int
) -> tuple[Tensor, Tensor]:
    """Of the given images, each as if its own label were unknown, and of the target.

    One regression fits the source, and a second fits its errors on the given images. Each domain
    is standardised by itself, which takes away much of a change of style.
    """
    of_target = moments(target)
    theirs = standardised(source.features, *moments(source.features))
    ours = standardised(given.features, *of_target)
    weight = _solver(theirs, _SOURCE_PENALTY) @ _centred_one_hot(source.labels, classes)
    wanted, solver = _centred_one_hot(given.labels, classes), _solver(ours, _GIVEN_PENALTY)
    weight += solver @ (wanted - ours @ weight)
    leverage = (ours * solver.T).sum(dim=1, keepdim=True)
    left_out = wanted - (wanted - ours @ weight) / (1 - leverage)
    return left_out, standardised(target, *of_target) @ weight


def weighed(of_given: Opinions, labels: Tensor, of_target: Opinions) -> Taught:
    """Sums the target's scores, with the likeliest weights for the labels."""
    scores = torch.stack(of_given, dim=2)
    means, deviations = torch.tensor(_PRIOR_MEANS), torch.tensor(_PRIOR_DEVIATIONS)
    departure = torch.zeros(len(means), requires_grad=True)
    optimiser = torch.optim.LBFGS([departure], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimiser.zero_grad()
        logits = scores @ (means + deviations * departure)
        total = F.cross_entropy(logits, labels, reduction="sum") + departure.square().sum() / 2
        total.backward()
        return total

    optimiser.step(objective)
    # A source that is wrong on all the given images is not therefore wrong on the other classes.
    weights = (means + deviations * departure.detach()).clamp(min=0)
    chances = (scores @ weights).softmax(dim=1)[torch.arange(len(labels)), labels]
    return Taught(torch.stack(of_target, dim=2) @ weights, float(chances.mean()))


def with_neighbours(logits: Tensor, propagated: Tensor, given: Labelled) -> Tensor:
    """Probabilities, in which propagation counts as far as the clusters seem to be classes.

    They seem so if the logits are sure, or if like images among the `given` share their labels.
    """
    own = logits.softmax(dim=1)
    sureness = 1 - torch.special.entr(own).sum(dim=1).mean() / math.log(own.shape[1])
    trust = ((sureness.clamp(min=_agreement(given)) - _UNSURE) / (_SURE - _UNSURE)).clamp(0, 1)
    return own.lerp(propagated, _MOST_FROM_NEIGHBOURS * trust)


def _agreement(given: Labelled) -> float:
    """The share whose nearest other has the same label, understated while they are few."""
    if len(given.labels) < 2:
        return 0.0
    others = nearest(given.features, 1)[1][:, 0]
    return int((given.labels[others] == given.labels).sum()) / (len(given.labels) + 2)


def _solver(features: Tensor, penalty: float) -> Tensor:
    """(width, images): from a value for each image to the weights of a ridge regression."""
    regularised = features.T @ features + penalty * torch.eye(features.shape[1])
    return torch.linalg.solve(regularised, features.T)


def _centred_one_hot(labels: Tensor, classes: int) -> Tensor:
    return F.one_hot(labels, classes) - 1 / classes
