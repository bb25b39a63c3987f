"""What a few labelled target images teach: what the source gets wrong, and whom to believe."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.data.hints import Hints
from pcam.pseudo_labels.graph import nearest

_SOURCE_PENALTY, _GIVEN_PENALTY = 1.0, 0.3
_LEAST_SPREAD = 1e-3
# Of each opinion's weight, before any label.
_PRIOR_MEANS, _PRIOR_DEVIATIONS = (0.7, 10.0, 0.0, 0.0), (0.5, 5.0, 0.3, 5.0)
_ITERATIONS = 50
_UNSURE, _SURE, _MOST_FROM_NEIGHBOURS = 0.55, 0.75, 0.75


class Labelled(NamedTuple):
    features: Tensor
    labels: Tensor


class Opinions(NamedTuple):
    """Four sets of scores for some images, each (images, classes)."""

    source: Tensor
    ridge: Tensor
    names: Tensor
    patches: Tensor


class Ridge(NamedTuple):
    left_out: Tensor
    """The scores of the given images, each as if its own label were unknown."""
    scores: Tensor
    """The target's."""
    weight: Tensor
    """With `bias`, it gives nearly those scores from features that are not standardised."""
    bias: Tensor


class Weighing(NamedTuple):
    weights: Tensor
    """One for each of the `Opinions`."""
    left_out: float
    """The mean probability of a given image's label, with that label left out of the regression."""


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    return features.mean(dim=0), features.std(dim=0, correction=0).clamp(min=_LEAST_SPREAD)


def target_moments(source: Tensor, target: Tensor, hints: Hints) -> tuple[Tensor, Tensor]:
    """The given images count too, as they may be most of what is known of a small target."""
    return moments(torch.cat([target[hints.usable], source[hints.from_target]]))


def standardised(features: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    return F.normalize((features - mean) / spread, dim=1)


def ridge_scores(
    source: Labelled,
    given: Labelled,
    target: Tensor,
    classes: int,
    of_target: tuple[Tensor, Tensor],
) -> Ridge:
    """One regression fits the source, and a second fits its errors on the given images.

    Each domain is standardised by itself, which takes away much of a change of style.
    """
    mean, spread = of_target
    theirs = standardised(source.features, *moments(source.features))
    ours = standardised(given.features, mean, spread)
    of_source, wanted = (_centred_one_hot(each.labels, classes) for each in (source, given))
    weight = solve_ridge(theirs, _SOURCE_PENALTY, theirs.T @ of_source)
    solver = solve_ridge(ours, _GIVEN_PENALTY, ours.T)
    weight += solver @ (wanted - ours @ weight)
    leverage = (ours * solver.T).sum(dim=1, keepdim=True)
    left_out = wanted - (wanted - ours @ weight) / (1 - leverage)
    linear = weight.T / spread / len(spread) ** 0.5  # a standardised row is about that long
    return Ridge(left_out, standardised(target, mean, spread) @ weight, linear, -linear @ mean)


def weighed(of_given: Opinions, labels: Tensor) -> Weighing:
    """The weights with which the sum of the scores is likeliest to give the labels."""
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
    return Weighing(weights, float(chances.mean()))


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


def solve_ridge(features: Tensor, penalty: float, right_side: Tensor) -> Tensor:
    """The normal equations of a ridge regression."""
    regularised = features.T @ features + penalty * torch.eye(features.shape[1])
    return torch.linalg.solve(regularised, right_side)


def _centred_one_hot(labels: Tensor, classes: int) -> Tensor:
    return F.one_hot(labels, classes) - 1 / classes
