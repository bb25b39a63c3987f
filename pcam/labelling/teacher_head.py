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
from pcam.labelling.propagation import (
    against_absent_classes,
    anchored,
    class_directions,
    unless_overturned,
)
from pcam.labelling.pseudo_labels import SURE_OF_A_DOMAIN, certainty

_SURE_OF_AN_IMAGE, _SHARE_REMOVED, _LEAST_EVENNESS = 0.9, 0.5, 0.7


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
    unsure = certainty(logits[table.adapted_on].softmax(dim=1)) < SURE_OF_A_DOMAIN
    if table.has_given:
        corrections = Corrections(encoders, source, target, table, patches)
    elif unsure:
        offset = domain_offset(fused(source), labels, logits[table.adapted_on])
        fused, logits = Head(fused.weight, fused.bias - offset), logits - offset

    def guess(rows: Rows) -> Tensor:
        if corrections:
            return corrections.probabilities(rows, logits[rows]).argmax(dim=1)
        if unsure and _evenness(logits[rows]) < _LEAST_EVENNESS:  # clusters would split a class
            return against_absent_classes(logits[rows]).argmax(dim=1)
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


def domain_offset(source: Tensor, labels: Tensor, target: Tensor) -> Tensor:
    """What the target's logits have in common, as far as its classes' shares do not explain it.

    Only the sure answers tell of those shares. The rest may be shares too, so half of it stays.
    """
    members = F.normalize(F.one_hot(labels).T.float(), p=1, dim=1)
    typical, chances = members @ source, target.softmax(dim=1)
    shares = chances[chances.amax(dim=1) > _SURE_OF_AN_IMAGE].sum(dim=0) / len(target)
    return _SHARE_REMOVED * (target.mean(dim=0) - shares @ (typical - typical.mean(dim=0)))


def _evenness(logits: Tensor) -> float:
    """The effective number of predicted classes, as a share of all."""
    shares = torch.bincount(logits.argmax(dim=1), minlength=logits.shape[1]) / len(logits)
    return 1 / float(shares @ shares) / len(shares)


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
