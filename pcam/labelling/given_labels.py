"""What a few labelled target images teach: what the source gets wrong, and whom to believe."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.data.image_table import ImageTable, Rows
from pcam.encoders.neighbours import nearest_others
from pcam.labelling.linear import (
    EncoderFeatures,
    Head,
    added,
    fit_change,
    moments,
    probe,
    solve_ridge,
    standardised,
)
from pcam.labelling.propagation import anchored, class_directions

_MENDING = 0.3
_SOURCE_PENALTY, _GIVEN_PENALTY = 1.0, 0.3
# Of the weight of each of the `ScoresByKind`, before any label.
_PRIOR_MEANS, _PRIOR_DEVIATIONS = (0.7, 10.0, 0.0, 0.0), (0.5, 5.0, 0.3, 5.0)
_ITERATIONS = 50
_UNSURE, _SURE, _MOST_FROM_NEIGHBOURS = 0.55, 0.75, 0.75


class Labelled(NamedTuple):
    features: Tensor
    labels: Tensor


class ScoresByKind(NamedTuple):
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
    """One for each of the `ScoresByKind`."""
    left_out: float
    """The mean probability of a given image's label, with that label left out of the regression."""


def target_moments(source: Tensor, target: Tensor, table: ImageTable) -> tuple[Tensor, Tensor]:
    """The given images count too, as they may be most of what is known of a small target."""
    return moments(torch.cat([target[table.adapted_on], source[table.given_rows]]))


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


def weighed(of_given: ScoresByKind, labels: Tensor) -> Weighing:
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
    others = nearest_others(given.features, 1).rows[:, 0]
    return int((given.labels[others] == given.labels).sum()) / (len(given.labels) + 2)


def _centred_one_hot(labels: Tensor, classes: int) -> Tensor:
    return F.one_hot(labels, classes) - 1 / classes


class Corrections:
    """`source` and `target` are the features of `encoders`, side by side."""

    def __init__(
        self,
        encoders: Sequence[EncoderFeatures],
        source: Tensor,
        target: Tensor,
        table: ImageTable,
        patches: EncoderFeatures | None,
    ) -> None:
        self._labels, self._table, self._classes = table.known_labels, table, len(table.classes)
        self._views = [each.target for each in encoders]
        if patches:
            moments = target_moments(patches.source, patches.target, table)
            self._views.append(standardised(patches.target, *moments))
        alone, given = self._of_the_source_alone(encoders), source[table.given_rows]
        self._uncorrected = alone(target)
        self._names = self._centred_names(encoders, target_moments(source, target, table)[0])
        self._whole = self._ridge(source, target)
        self._fine = self._ridge(patches.source, patches.target) if patches else self._no_ridge()

        of_given = self._by_kind(alone(given), given, self._whole.left_out, self._fine.left_out)
        self._weights, self.left_out = weighed(of_given, self._labels[table.given_rows])
        of_target = self._by_kind(self._uncorrected, target, self._whole.scores, self._fine.scores)
        self.logits = torch.stack(of_target, dim=2) @ self._weights

    def probabilities(self, rows: Rows, fused: Tensor) -> Tensor:
        """`fused` has the logits of these rows, from probes that learnt the given images too."""
        directions = class_directions([each[rows] for each in self._views], self._classes)
        given, logits = self._table.target_labels[rows], self.logits[rows]
        known = given >= 0
        pinned = Labelled(directions[known], given[known])
        if known.any():
            # What the source alone gets wrong on the given images, it gets wrong on their like.
            before = self._uncorrected[rows][known]
            mending = fit_change(pinned.features, before, pinned.labels, torch.ones(len(before)))
            fused = fused + _MENDING * directions @ mending.weight.T
        return with_neighbours(logits, anchored(directions, (fused + logits) / 2, given), pinned)

    def head(self, fused: Head) -> Head:
        """Nearly `logits`, for new images too. It takes the features, and then any patches."""
        shares, whole, names, fine = (
            ScoresByKind(*self._weights),
            self._whole,
            self._names,
            self._fine,
        )
        weight = shares.source * fused.weight + shares.ridge * whole.weight
        weight += shares.names * names.weight
        bias = torch.stack([fused.bias, whole.bias, names.bias, fine.bias], dim=1) @ self._weights
        return Head(torch.cat([weight, shares.patches * fine.weight], dim=1), bias)

    def _by_kind(
        self, alone: Tensor, features: Tensor, whole: Tensor, fine: Tensor
    ) -> ScoresByKind:
        # The source knows nothing against a class that only the given labels have.
        new = torch.bincount(self._labels[self._table.source_rows], minlength=self._classes) == 0
        alone = torch.where(new, alone.amax(dim=1, keepdim=True), alone)
        return ScoresByKind(alone, whole, self._names(features), fine)

    def _of_the_source_alone(self, encoders: Sequence[EncoderFeatures]) -> Head:
        own = self._table.source_rows
        parts = [each._replace(source=each.source[own]) for each in encoders]
        probes = [probe(each.source, self._labels[own], self._classes) for each in parts]
        return added(parts, probes, self._labels[own])

    def _centred_names(self, encoders: Sequence[EncoderFeatures], mean: Tensor) -> Head:
        """Some names suit every image of the target."""
        parts = [
            torch.zeros(self._classes, source.shape[1]) if names is None else names
            for source, _, names in encoders
        ]
        weight = torch.cat(parts, dim=1)
        return Head(weight, -weight @ mean)

    def _ridge(self, source: Tensor, target: Tensor) -> Ridge:
        table = self._table
        own, given = (
            Labelled(source[rows], self._labels[rows])
            for rows in (table.source_rows, table.given_rows)
        )
        return ridge_scores(
            own, given, target, self._classes, target_moments(source, target, table)
        )

    def _no_ridge(self) -> Ridge:
        """Of no features at all."""
        left_out, scores, weight, bias = map(torch.zeros_like, self._whole)
        return Ridge(left_out, scores, weight[:, :0], bias)
