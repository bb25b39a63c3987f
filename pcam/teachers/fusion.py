"""One linear head over all teachers' features, from their probes, the names and the target."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.pseudo_labels.propagation import anchored_labels, centred

_PENALTY = 1e-4
_ITERATIONS = 100


class Evidence(NamedTuple):
    """What one encoder knows of a task. Features are unit rows."""

    source: Tensor
    target: Tensor
    names: Tensor | None
    """(classes, width), if it has a text tower."""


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


def probe(features: Tensor, labels: Tensor) -> Head:
    """Each class counts the same."""
    classes = int(labels.max()) + 1
    nothing = Head(torch.zeros(classes, features.shape[1]), torch.zeros(classes))
    return fit_head(features, labels, _class_shares(labels), nothing)


def trust_in_names(source: Tensor, labels: Tensor, names: Tensor) -> float:
    """The square of the names' class-mean accuracy on the source, above chance. From 0 to 1."""
    right = ((source @ names.T).argmax(dim=1) == labels).float()
    accuracy, chance = float(right @ _class_shares(labels)), 1 / len(names)
    return max(0.0, (accuracy - chance) / (1 - chance)) ** 2


def fused_head(evidence: Sequence[Evidence], labels: Tensor) -> Head:
    """Log-probabilities add up as logits do, so the probes and the names make one head."""
    weights, biases = [], []
    for source, _, names in evidence:
        weight, bias = probe(source, labels)
        weights.append(
            weight if names is None else weight + trust_in_names(source, labels, names) * names
        )
        biases.append(bias)
    return Head(torch.cat(weights, dim=1), torch.stack(biases).sum(dim=0))


def adapted_head(evidence: Sequence[Evidence], labels: Tensor) -> Head:
    """The fused head, fitted to the target's pseudo-labels, so that it takes images one by one."""
    head = fused_head(evidence, labels)
    source = torch.cat([each.source for each in evidence], dim=1)
    target = torch.cat([each.target for each in evidence], dim=1)
    joined = torch.cat([centred(each.target) for each in evidence], dim=1)
    guessed = anchored_labels(joined, head(target))
    shares = torch.cat([_class_shares(labels), torch.full((len(target),), 1 / len(target))])
    return fit_head(torch.cat([source, target]), torch.cat([labels, guessed]), shares, head)


def _class_shares(labels: Tensor) -> Tensor:
    counts = torch.bincount(labels)
    return 1 / (counts[labels] * len(counts))
