"""One linear head over all teachers' features, from their probes, the names and the target."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.data.hints import NO_LABEL, Hints, Rows, hinted_labels
from pcam.pseudo_labels.few_labels import (
    Labelled,
    Opinions,
    Taught,
    ridge_scores,
    weighed,
    with_neighbours,
)
from pcam.pseudo_labels.propagation import anchored, class_directions

_PENALTY = 1e-4
_ITERATIONS = 100
_MENDING = 0.3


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


class Fusion(NamedTuple):
    probes: list[Head]
    """One for each encoder. The other two heads take all encoders' features, side by side."""
    fused: Head
    """The probes and the names."""
    adapted: Head
    """`fused`, fitted to the target's pseudo-labels, so that it takes images one by one."""
    left_out: float | None = None
    """How well it foresees the given labels, from 0 to 1, if there are any."""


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
    return fit_head(features, labels, _class_shares(labels), nothing)


def trust_in_names(source: Tensor, labels: Tensor, names: Tensor) -> float:
    """The square of the names' class-mean accuracy on the source, above chance. From 0 to 1."""
    right = ((source @ names.T).argmax(dim=1) == labels).float()
    accuracy, chance = float(right @ _class_shares(labels)), 1 / len(names)
    return max(0.0, (accuracy - chance) / (1 - chance)) ** 2


def fuse(evidence: Sequence[Evidence], labels: Tensor, hints: Hints | None = None) -> Fusion:
    probes = [probe(each.source, labels) for each in evidence]
    fused = _added(evidence, probes, labels)
    source = torch.cat([each.source for each in evidence], dim=1)
    target = torch.cat([each.target for each in evidence], dim=1)

    alone = taught = None
    if hints and hints.from_target.any():
        alone = _of_the_source_alone(evidence, labels, hints)
        taught = _taught(evidence, labels, hints, alone)

    def guess(rows: Rows) -> Tensor:
        directions = class_directions([each.target[rows] for each in evidence], len(fused.bias))
        logits, given = fused(target[rows]), hints.labels[rows] if hints else None
        if given is None or alone is None or taught is None:
            return anchored(directions, logits, given).argmax(dim=1)
        known = given != NO_LABEL
        pinned = Labelled(directions[known], given[known])
        if known.any():
            # What the source alone gets wrong on the given images, it gets wrong on their like.
            before = alone(target[rows][known])
            mending = fit_change(pinned.features, before, pinned.labels, torch.ones(len(before)))
            logits = logits + _MENDING * directions @ mending.weight.T
        propagated = anchored(directions, (logits + taught.logits) / 2, given)
        return with_neighbours(taught.logits, propagated, pinned).argmax(dim=1)

    guessed = hinted_labels(hints, guess)
    usable = guessed != NO_LABEL
    adapted = fit_head(
        torch.cat([source, target]),
        torch.cat([labels, guessed.clamp(min=0)]),
        torch.cat([_class_shares(labels), usable / usable.sum()]),
        fused,
    )
    return Fusion(probes, fused, adapted, taught.left_out if taught else None)


def _taught(evidence: Sequence[Evidence], labels: Tensor, hints: Hints, alone: Head) -> Taught:
    """For the usable rows of the target, from opinions that the given labels have weighed."""
    own, joined, classes = _own_rows(hints), hints.from_target, len(alone.bias)
    source = torch.cat([each.source for each in evidence], dim=1)
    target = torch.cat([each.target[hints.usable] for each in evidence], dim=1)
    given = Labelled(source[joined], labels[joined])
    names = torch.cat([_names_or_zeros(each, classes) for each in evidence], dim=1)
    new = torch.bincount(labels[own], minlength=classes) == 0

    def opinions(features: Tensor, ridge: Tensor) -> Opinions:
        logits = alone(features)
        # The source knows nothing against a class that only the given labels have.
        logits = torch.where(new, logits.amax(dim=1, keepdim=True), logits)
        # Some names suit every image of the target.
        return Opinions(logits, ridge, (features - target.mean(dim=0)) @ names.T)

    left_out, ridge = ridge_scores(Labelled(source[own], labels[own]), given, target, classes)
    return weighed(opinions(given.features, left_out), given.labels, opinions(target, ridge))


def _names_or_zeros(evidence: Evidence, classes: int) -> Tensor:
    names = evidence.names
    return torch.zeros(classes, evidence.source.shape[1]) if names is None else names


def _own_rows(hints: Hints) -> Tensor:
    """The source's images that are not given ones, unless it has no others."""
    return hints.from_target if hints.from_target.all() else ~hints.from_target


def _of_the_source_alone(evidence: Sequence[Evidence], labels: Tensor, hints: Hints) -> Head:
    own, classes = _own_rows(hints), int(labels.max()) + 1
    parts = [each._replace(source=each.source[own]) for each in evidence]
    return _added(parts, [probe(each.source, labels[own], classes) for each in parts], labels[own])


def _added(evidence: Sequence[Evidence], probes: Sequence[Head], labels: Tensor) -> Head:
    """Log-probabilities add up as logits do, so the probes and the names make one head."""
    weights = [
        weight if names is None else weight + trust_in_names(source, labels, names) * names
        for (source, _, names), (weight, _) in zip(evidence, probes, strict=True)
    ]
    return Head(torch.cat(weights, dim=1), torch.stack([each.bias for each in probes]).sum(dim=0))


def _class_shares(labels: Tensor) -> Tensor:
    counts = torch.bincount(labels)
    return 1 / (counts[labels] * counts.count_nonzero())
