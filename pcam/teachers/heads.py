"""Linear heads on frozen features, fitted as logistic regressions."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_PENALTY = 1e-4
_ITERATIONS = 100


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
    weight = torch.zeros(offset.shape[1], features.shape[1], requires_grad=True)
    change = Head(weight, torch.zeros(offset.shape[1], requires_grad=True))
    shares = shares / shares.sum()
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
    return Head(change.weight.detach(), change.bias.detach())


def probe(features: Tensor, labels: Tensor, classes: int | None = None) -> Head:
    """Each class counts the same."""
    classes = classes or int(labels.max()) + 1
    nothing = Head(torch.zeros(classes, features.shape[1]), torch.zeros(classes))
    return fit_head(features, labels, class_shares(labels), nothing)


def class_shares(labels: Tensor) -> Tensor:
    counts = torch.bincount(labels)
    return 1 / (counts[labels] * counts.count_nonzero())
