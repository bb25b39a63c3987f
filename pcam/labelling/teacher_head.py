"""One linear head over all teachers' features, from their probes, the names and the target."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.data.image_table import FOREIGN, ImageTable, Rows
from pcam.labelling.given_labels import Corrections, target_moments
from pcam.labelling.linear import (
    EncoderFeatures,
    Head,
    added,
    class_shares,
    fit_head,
    moments,
    probe,
)
from pcam.labelling.propagation import anchored, class_directions, unless_overturned


class FittedHeads(NamedTuple):
    probes: list[Head]
    """One for each encoder."""
    adapted: Head
    """The probes and the names, fitted to the target's pseudo-labels, to take images one by one.

    It takes all encoders' features side by side, and then the patches, if there are any.
    """
    probabilities: Tensor
    """Of the target's images, from before their neighbourhoods made them sure."""
    left_out: float | None = None
    """How well it foresees the given labels, from 0 to 1, if there are any."""


def fit_heads(
    encoders: Sequence[EncoderFeatures], table: ImageTable, patches: EncoderFeatures | None = None
) -> FittedHeads:
    """`patches` need given labels, as nothing else can tell whether they help or mislead."""
    labels = table.known_labels
    probes = [probe(each.source, labels) for each in encoders]
    fused = added(encoders, probes, labels)
    features = torch.cat([torch.cat([each.source, each.target]) for each in encoders], dim=1)
    source, target = features[: len(labels)], features[len(labels) :]
    logits, corrections = fused(target), None
    if table.has_given:
        corrections = Corrections(encoders, source, target, table, patches)

    def guess(rows: Rows) -> Tensor:
        if corrections:
            return corrections.probabilities(rows, logits[rows]).argmax(dim=1)
        directions = class_directions([each.target[rows] for each in encoders], len(fused.bias))
        return unless_overturned(anchored(directions, logits[rows]), logits[rows])

    guessed = table.complete(guess)
    usable = guessed != FOREIGN
    wanted = torch.cat([labels, guessed.clamp(min=0)])
    shares = torch.cat([class_shares(labels), usable / usable.sum()])
    if corrections is None:
        return FittedHeads(probes, fit_head(features, wanted, shares, fused), logits.softmax(dim=1))
    start = corrections.head(fused)
    if patches:
        adapted = _fit_with_patches(features, wanted, shares, start, patches, table)
    else:
        adapted = fit_head(features, wanted, shares, start)
    return FittedHeads(probes, adapted, corrections.logits.softmax(dim=1), corrections.left_out)


def _fit_with_patches(
    features: Tensor,
    labels: Tensor,
    shares: Tensor,
    start: Head,
    patches: EncoderFeatures,
    table: ImageTable,
) -> Head:
    """The patches are standardised in each domain, and the head absorbs the target's moments."""
    own, width = table.source_rows, patches.target.shape[1]
    mean, spread = target_moments(patches.source, patches.target, table)
    standard = (torch.cat([patches.source, patches.target]) - mean) / spread
    source_mean, source_spread = moments(patches.source[own])
    standard[own] = (patches.source[own] - source_mean) / source_spread
    scale = width**-0.5  # as long as one teacher's unit features
    joined = torch.cat([features, standard.mul_(scale)], dim=1)
    # For the target, `joined` is the raw features less `shift`, over `unit`.
    shift = F.pad(mean, (features.shape[1], 0))
    unit = F.pad(spread / scale, (features.shape[1], 0), value=1.0)
    weight, bias = fit_head(joined, labels, shares, Head(start.weight * unit, start(shift)))
    return Head(weight / unit, bias - weight / unit @ shift)
