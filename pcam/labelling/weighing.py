"""How much each labeller counts on a task, found without the target's labels."""

import torch
from torch import Tensor

from pcam.labelling.pseudo_labels import PseudoLabels

_LEAST_STEADINESS, _MOST_STEADINESS = 0.05, 0.95
_MATCHING_STEPS = 50


def agreement(first: Tensor, second: Tensor) -> float:
    """Cohen's kappa of two sets of labels, so that giving all images one label earns nothing."""
    classes = int(max(first.max(), second.max())) + 1
    ours, theirs = (torch.bincount(each, minlength=classes) / len(each) for each in (first, second))
    chance = float(ours @ theirs)
    return (float((first == second).float().mean()) - chance) / max(1 - chance, 1e-6)


def share_against(steadiness: float, other: float) -> float:
    """A labeller's weight beside another, by the odds of each one's steadiness."""
    ours, theirs = (min(max(s, _LEAST_STEADINESS), _MOST_STEADINESS) for s in (steadiness, other))
    return ours * (1 - theirs) / (ours * (1 - theirs) + theirs * (1 - ours))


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
    return PseudoLabels(chances, chances, teachers.foreign_chance, dissent, doubt)
