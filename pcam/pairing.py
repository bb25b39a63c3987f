"""Candidate pairs, pseudo-labels and the two filters together (PCaM, section 3.2)."""

import logging
from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from pcam.data.batches import LabelledFeatures
from pcam.data.image_table import ImageTable
from pcam.encoders.neighbours import (
    BLOCK,
    Neighbours,
    find_neighbours,
    nearest_by_faiss,
    pair_similarity,
)
from pcam.labelling.refining import LabelSettings, class_labels

log = logging.getLogger(__name__)


class PairingSettings(LabelSettings):
    pairs: Literal["nearest", "every_target"] = "nearest"
    """`every_target` gives each target image the nearest source image of its pseudo-class."""
    search: Literal["exact", "approximate"] = "exact"
    """For `nearest`: `approximate` searches part of a FAISS index."""
    similarity_quantile: float = Field(default=0.1, ge=0, lt=1)
    """The similarity threshold, as a quantile of all candidate pairs."""


class Pairing(NamedTuple):
    """Every candidate pair, with the verdict of the filters."""

    candidates: Tensor
    similarity: Tensor
    kept: Tensor
    pseudo_labels: Tensor

    @property
    def pairs(self) -> Tensor:
        return self.candidates[self.kept]


def make_pairs(
    source: Tensor,
    seen: LabelledFeatures,
    table: ImageTable,
    settings: PairingSettings,
) -> Pairing:
    """`source` has the labelled images' features."""
    target, labels = seen.features, class_labels(seen, table, settings)
    _warn_of_absent_classes(labels, len(table.classes))
    if settings.pairs == "every_target":
        pairs = pairs_within_classes(source, table.known_labels, target, labels)
        if len(pairs := pairs[torch.isin(pairs[:, 1], table.trained_on)]):
            kept = torch.ones(len(pairs), dtype=torch.bool)
            return Pairing(pairs, pair_similarity(source, target, pairs), kept, labels)
    if settings.search == "approximate":
        both = (nearest_by_faiss(source, target, 1), nearest_by_faiss(target, source, 1))
        candidates = Neighbours(*(each.rows[:, 0] for each in both)).pairs()
    else:
        candidates = find_neighbours(source, target).pairs()
    candidates = candidates[torch.isin(candidates[:, 1], table.trained_on)]
    similarity = pair_similarity(source, target, candidates)
    agree = table.known_labels[candidates[:, 0]] == labels[candidates[:, 1]]
    kept = filter_pairs(agree, similarity, settings.similarity_quantile)
    return Pairing(candidates, similarity, kept, labels)


def _warn_of_absent_classes(labels: Tensor, classes: int) -> None:
    absent = sorted(set(range(classes)) - set(labels.tolist()))
    if absent:
        log.warning(
            "%d of %d classes got no centre in the target (numbers %s). Pairing goes on "
            "without them.",
            len(absent),
            classes,
            ", ".join(map(str, absent[:10])),
        )


def pairs_within_classes(
    source: Tensor, source_labels: Tensor, target: Tensor, labels: Tensor
) -> Tensor:
    """Each target image with its nearest source image of the same label, if there is one.

    Each domain's mean is taken away first. That is done class by class, to copy less at once.
    """
    partners = torch.full_like(labels, -1)
    source_mean, target_mean = _mean_direction(source), _mean_direction(target)
    for label in source_labels.unique():
        sources, targets = (source_labels == label).nonzero()[:, 0], labels == label
        ours = F.normalize(source[sources]).sub_(source_mean)
        theirs = F.normalize(target[targets]).sub_(target_mean)
        partners[targets] = sources[find_neighbours(ours, theirs).of_target]
    return torch.stack([partners, torch.arange(len(labels))], dim=1)[partners >= 0]


def _mean_direction(features: Tensor) -> Tensor:
    sums = [F.normalize(part).sum(dim=0) for part in features.split(BLOCK)]
    return torch.stack(sums).sum(dim=0) / len(features)


def filter_pairs(agree: Tensor, similarity: Tensor, quantile: float) -> Tensor:
    """Keep pairs whose labels agree and which are similar enough, but never none."""
    similar = similarity >= similarity.quantile(quantile, interpolation="lower")
    if (agree & similar).any():
        return agree & similar
    if agree.any():
        log.warning("No pair passed both filters. Falling back to those whose labels agree.")
        return agree
    log.warning("No pair's labels agree. Falling back to the most similar pairs.")
    return similar
