"""Candidate pairs, pseudo-labels and the two filters together (PCaM, section 3.2)."""

import logging
from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from pcam.data.batches import Lesson
from pcam.data.hints import NO_LABEL, Hints
from pcam.pairing.faiss_index import build_index, nearest
from pcam.pairing.neighbours import BLOCK, Neighbours, find_neighbours, pair_similarity
from pcam.pseudo_labels.labelling import LabelSettings, pseudo_label, taught_labels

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
    source_labels: Tensor,
    target: Tensor,
    probabilities: Tensor,
    settings: PairingSettings,
    neighbours: Neighbours | None = None,
    pretrained: Tensor | None = None,
    device: torch.device | None = None,
    hints: Hints | None = None,
) -> Pairing:
    """Pair by features. `probabilities` are the classifier's, on the target.

    `neighbours` spares the search, where an index has done it already. `pretrained` are the
    target's features before any training. An exact search runs on `device`.
    """
    labels = pseudo_label(target, probabilities, settings, pretrained, hints)
    _warn_of_absent_classes(labels, probabilities.shape[1])
    return _pair(source, source_labels, target, labels, settings, neighbours, device)


def taught_pairs(
    lesson: Lesson,
    source_labels: Tensor,
    settings: PairingSettings,
    device: torch.device | None = None,
    hints: Hints | None = None,
) -> Pairing:
    """Pair by the teachers' features and beliefs."""
    labels = taught_labels(lesson, settings, hints)
    _warn_of_absent_classes(labels, lesson.logits.shape[1])
    return _pair(lesson.source, source_labels, lesson.target, labels, settings, None, device)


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


def _pair(
    source: Tensor,
    source_labels: Tensor,
    target: Tensor,
    labels: Tensor,
    settings: PairingSettings,
    neighbours: Neighbours | None,
    device: torch.device | None,
) -> Pairing:
    if settings.pairs == "every_target":
        pairs = pairs_within_classes(source, source_labels, target, labels)
        if len(pairs):
            kept = torch.ones(len(pairs), dtype=torch.bool)
            return Pairing(pairs, pair_similarity(source, target, pairs), kept, labels)
    if neighbours is None and settings.search == "approximate":
        neighbours = Neighbours(
            of_source=nearest(build_index(target), target, source)[0],
            of_target=nearest(build_index(source), source, target)[0],
        )
    candidates = (neighbours or find_neighbours(source, target, device=device)).pairs()
    candidates = candidates[labels[candidates[:, 1]] != NO_LABEL]
    similarity = pair_similarity(source, target, candidates)
    agree = source_labels[candidates[:, 0]] == labels[candidates[:, 1]]
    kept = filter_pairs(agree, similarity, settings.similarity_quantile)
    return Pairing(candidates, similarity, kept, labels)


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
