"""How much each labeller counts on a task, found without the target's labels."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.labelling.pseudo_labels import PseudoLabels

LABELLER_SMOOTHING = 0.1
"""The trained labeller learns to spread this much evenly over the classes, however sure it is."""

_LEAST_STEADINESS, _MOST_STEADINESS = 0.05, 0.95
_LEADING_ODDS = 3
"""Well above 1, as a small model that taught itself is steady in its mistakes too."""
_MATCHING_STEPS = 50


def agreement(first: Tensor, second: Tensor) -> float:
    """Cohen's kappa of two sets of labels, so that giving all images one label earns nothing."""
    classes = int(max(first.max(), second.max())) + 1
    ours, theirs = (torch.bincount(each, minlength=classes) / len(each) for each in (first, second))
    chance = float(ours @ theirs)
    return (float((first == second).float().mean()) - chance) / max(1 - chance, 1e-6)


def trained_share(steadiness: float, of_teachers: float) -> float:
    """The trained labeller's weight: its steadiness, or 0 unless it is clearly the steadier."""
    ours, theirs = (
        min(max(each, _LEAST_STEADINESS), _MOST_STEADINESS) for each in (steadiness, of_teachers)
    )
    return ours if ours / (1 - ours) > _LEADING_ODDS * theirs / (1 - theirs) else 0.0


def blended(first: Tensor, second: Tensor, share: float) -> Tensor:
    """The geometric mean of two sets of probabilities, in which `second` has this share."""
    ours, theirs = (each.clamp(min=1e-30).log() for each in (first, second))
    return ours.lerp(theirs, share).softmax(dim=1)


def with_shares(logits: Tensor, shares: Tensor) -> Tensor:
    """The logits, with the offset for each class that gives its mean probability that share."""
    for _ in range(_MATCHING_STEPS):
        logits = logits + ((shares + 1e-6) / (logits.softmax(dim=1).mean(dim=0) + 1e-6)).log()
    return logits


def fused(teachers: PseudoLabels, trained: PseudoLabels, share: float) -> PseudoLabels:
    """`share` is the trained labeller's. Only the teachers can tell a foreign image."""
    chances = blended(teachers.calibrated, trained.calibrated, share)
    labels = chances.argmax(dim=1)
    dissent = (teachers.labels != labels).float().lerp((trained.labels != labels).float(), share)
    mean = teachers.calibrated.lerp(trained.calibrated, share)
    doubt = 1 - mean.gather(1, labels[:, None])[:, 0]
    spread = share * LABELLER_SMOOTHING / chances.shape[1]
    calibrated = F.normalize((chances - spread).clamp(min=0), p=1, dim=1)
    return PseudoLabels(chances, calibrated, teachers.foreign_chance, dissent, doubt)
