"""The teachers' view of the target, once the user has labelled some of its images."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pcam.data.hints import NO_LABEL, Hints, Rows
from pcam.pseudo_labels.few_labels import (
    Labelled,
    Opinions,
    Ridge,
    ridge_scores,
    standardised,
    target_moments,
    weighed,
    with_neighbours,
)
from pcam.pseudo_labels.propagation import anchored, class_directions
from pcam.teachers.evidence import Evidence, added
from pcam.teachers.heads import Head, fit_change, probe

_MENDING = 0.3


class Corrections:
    """`source` and `target` are the features of `evidence`, side by side."""

    def __init__(
        self,
        evidence: Sequence[Evidence],
        source: Tensor,
        target: Tensor,
        labels: Tensor,
        hints: Hints,
        patches: Evidence | None,
    ) -> None:
        self._labels, self._hints, self._classes = labels, hints, int(labels.max()) + 1
        self._views = [each.target for each in evidence]
        if patches:
            moments = target_moments(patches.source, patches.target, hints)
            self._views.append(standardised(patches.target, *moments))
        alone, given = self._of_the_source_alone(evidence), source[hints.from_target]
        self._uncorrected = alone(target)
        self._names = self._centred_names(evidence, target_moments(source, target, hints)[0])
        self._whole = self._ridge(source, target)
        self._fine = self._ridge(patches.source, patches.target) if patches else self._no_ridge()

        of_given = self._opinions(alone(given), given, self._whole.left_out, self._fine.left_out)
        self._weights, self.left_out = weighed(of_given, labels[hints.from_target])
        of_target = self._opinions(self._uncorrected, target, self._whole.scores, self._fine.scores)
        self.logits = torch.stack(of_target, dim=2) @ self._weights

    def probabilities(self, rows: Rows, fused: Tensor) -> Tensor:
        """`fused` has the logits of these rows, from probes that learnt the given images too."""
        directions = class_directions([each[rows] for each in self._views], self._classes)
        given, logits = self._hints.labels[rows], self.logits[rows]
        known = given != NO_LABEL
        pinned = Labelled(directions[known], given[known])
        if known.any():
            # What the source alone gets wrong on the given images, it gets wrong on their like.
            before = self._uncorrected[rows][known]
            mending = fit_change(pinned.features, before, pinned.labels, torch.ones(len(before)))
            fused = fused + _MENDING * directions @ mending.weight.T
        return with_neighbours(logits, anchored(directions, (fused + logits) / 2, given), pinned)

    def head(self, fused: Head) -> Head:
        """Nearly `logits`, for new images too. It takes the features, and then any patches."""
        shares, whole, names, fine = Opinions(*self._weights), self._whole, self._names, self._fine
        weight = shares.source * fused.weight + shares.ridge * whole.weight
        weight += shares.names * names.weight
        bias = torch.stack([fused.bias, whole.bias, names.bias, fine.bias], dim=1) @ self._weights
        return Head(torch.cat([weight, shares.patches * fine.weight], dim=1), bias)

    def _opinions(self, alone: Tensor, features: Tensor, whole: Tensor, fine: Tensor) -> Opinions:
        # The source knows nothing against a class that only the given labels have.
        new = torch.bincount(self._labels[self._hints.own_source], minlength=self._classes) == 0
        alone = torch.where(new, alone.amax(dim=1, keepdim=True), alone)
        return Opinions(alone, whole, self._names(features), fine)

    def _of_the_source_alone(self, evidence: Sequence[Evidence]) -> Head:
        own = self._hints.own_source
        parts = [each._replace(source=each.source[own]) for each in evidence]
        probes = [probe(each.source, self._labels[own], self._classes) for each in parts]
        return added(parts, probes, self._labels[own])

    def _centred_names(self, evidence: Sequence[Evidence], mean: Tensor) -> Head:
        """Some names suit every image of the target."""
        parts = [
            torch.zeros(self._classes, source.shape[1]) if names is None else names
            for source, _, names in evidence
        ]
        weight = torch.cat(parts, dim=1)
        return Head(weight, -weight @ mean)

    def _ridge(self, source: Tensor, target: Tensor) -> Ridge:
        hints = self._hints
        own, given = (
            Labelled(source[rows], self._labels[rows])
            for rows in (hints.own_source, hints.from_target)
        )
        return ridge_scores(
            own, given, target, self._classes, target_moments(source, target, hints)
        )

    def _no_ridge(self) -> Ridge:
        """Of no features at all."""
        left_out, scores, weight, bias = map(torch.zeros_like, self._whole)
        return Ridge(left_out, scores, weight[:, :0], bias)
