"""Linear heads on frozen features: logistic and ridge regressions, and several encoders' sum."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.devices import working_device

_PENALTY = 1e-4
_ITERATIONS = 100
_LEAST_SPREAD = 1e-3
_ENOUGH_OF_A_CLASS = 6


class Head(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return F.linear(features, self.weight, self.bias)


def fit_head(features: Tensor, labels: Tensor, shares: Tensor, start: Head) -> Head:
    """A logistic regression, whose penalty is on the change from `start`. `shares` weigh rows."""
    change = fit_change(features, start(features), labels, shares)
    return Head(start.weight + change.weight, start.bias + change.bias)


def fit_change(features: Tensor, offset: Tensor, labels: Tensor, shares: Tensor) -> Head:
    """The head whose logits, added to `offset`, fit the labels."""
    device, shares = working_device(), shares / shares.sum()
    features, offset, labels, shares = (e.to(device) for e in (features, offset, labels, shares))
    weight = torch.zeros(offset.shape[1], features.shape[1], device=device, requires_grad=True)
    change = Head(weight, torch.zeros(offset.shape[1], device=device, requires_grad=True))
    optimiser = torch.optim.LBFGS(
        change, max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        losses = F.cross_entropy(offset + change(features), labels, reduction="none")
        total = losses @ shares + _PENALTY / 2 * change.weight.square().sum()
        total.backward()
        return total

    optimiser.step(objective)
    return Head(change.weight.detach().cpu(), change.bias.detach().cpu())


def probe(features: Tensor, labels: Tensor, classes: int | None = None) -> Head:
    """Each class counts the same."""
    classes = classes or int(labels.max()) + 1
    nothing = Head(torch.zeros(classes, features.shape[1]), torch.zeros(classes))
    return fit_head(features, labels, class_shares(labels), nothing)


def class_shares(labels: Tensor) -> Tensor:
    counts = torch.bincount(labels)
    return 1 / (counts[labels] * counts.count_nonzero())


def solve_ridge(features: Tensor, penalty: float, right_side: Tensor) -> Tensor:
    """The normal equations of a ridge regression."""
    regularised = features.T @ features + penalty * torch.eye(features.shape[1])
    return torch.linalg.solve(regularised, right_side)


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    return features.mean(dim=0), features.std(dim=0, correction=0).clamp(min=_LEAST_SPREAD)


def standardised(features: Tensor, mean: Tensor, spread: Tensor) -> Tensor:
    return F.normalize((features - mean) / spread, dim=1)


class EncoderFeatures(NamedTuple):
    """Unit rows, of a table's labelled images and of its target."""

    source: Tensor
    target: Tensor
    names: Tensor | None = None
    """(classes, width), if it has a text tower."""


def trust_in_names(source: Tensor, labels: Tensor, names: Tensor) -> float:
    """The square of the names' class-mean accuracy on the source, above chance. From 0 to 1."""
    right = ((source @ names.T).argmax(dim=1) == labels).float()
    accuracy, chance = float(right @ class_shares(labels)), 1 / len(names)
    return max(0.0, (accuracy - chance) / (1 - chance)) ** 2


def added(encoders: Sequence[EncoderFeatures], probes: Sequence[Head], labels: Tensor) -> Head:
    """Log-probabilities add up as logits do, so the probes and the names make one head."""
    weights, biases = zip(*probes, strict=True)
    head = Head(torch.cat(weights, dim=1), torch.stack(biases).sum(dim=0))
    typical = torch.cat([each.target.mean(dim=0) for each in encoders])
    weight, bias = by_evidence(head, torch.bincount(labels, minlength=len(head.bias)), typical)
    named = [
        torch.zeros_like(own) if names is None else trust_in_names(source, labels, names) * names
        for (source, _, names), (own, _) in zip(encoders, probes, strict=True)
    ]
    return Head(weight + torch.cat(named, dim=1), bias)


def by_evidence(head: Head, sizes: Tensor, typical: Tensor) -> Head:
    """Weighs a probe by the images that each class had. `typical` is the target's mean feature.

    A class that had few is seldom recognised elsewhere, and the others are sure of its images. So
    it is raised towards their mean logit, and the whole probe counts for less.
    """
    # A class without any is known from given labels alone, which are weighed elsewhere.
    evidence = (sizes / _ENOUGH_OF_A_CLASS).clamp(max=1).masked_fill(sizes == 0, 1)
    logits, scale = head(typical), evidence.reciprocal().mean().rsqrt()
    shortfall = (logits @ evidence / evidence.sum() - logits).clamp(min=0)
    return Head(scale * head.weight, scale * (head.bias + (1 - evidence) * shortfall))
