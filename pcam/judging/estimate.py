"""A model's accuracy on new images, from the pseudo-labels or from a labelled sample."""

import math
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from pcam.judging.metrics import Finding, wilson_interval

if TYPE_CHECKING:  # so that reading a result needs no torch
    from pcam.labelling.pseudo_labels import PseudoLabels

_LEAST_CERTAINTY, _LEAST_FOR_AN_ESTIMATE = 0.85, 0.8
_MOST_DISSENT = 0.4
_Z_90 = 1.644854
_LEAST_MARGIN, _MARGIN_FOR_DOUBT = 0.05, 0.5
_LEAST_IMAGES = 20
_MOST_GAIN = 2.0


class Gap(BaseModel):
    """The points that a student loses on new images, against its own target."""

    points: float
    margin: float


class Estimate(BaseModel):
    """Percentages."""

    accuracy: float
    low: float
    high: float

    def less(self, gap: Gap) -> "Estimate":
        centre = self.accuracy - gap.points
        below, above = (
            math.hypot(end - self.accuracy, gap.margin) for end in (self.low, self.high)
        )
        return _percentages(centre / 100, (centre - below) / 100, (centre + above) / 100)


def why_doubtful(pseudo: "PseudoLabels", trained_leads: bool = False) -> Finding | None:
    """Why the labellers may be poor judges."""
    if len(pseudo.labels) < _LEAST_IMAGES:
        return Finding("few_to_estimate", images=len(pseudo.labels))
    if trained_leads:
        return Finding("self_taught")
    if (dissent := float(pseudo.dissent.mean())) > _MOST_DISSENT:
        return Finding("teachers_disagree", dissent=dissent)
    if (certainty := pseudo.chance_of(pseudo.labels)) < _LEAST_CERTAINTY:
        return Finding("teachers_unsure", certainty=certainty)
    return None


def why_withheld(pseudo: "PseudoLabels | None") -> Finding | None:
    if pseudo is None:
        return Finding("no_teachers")
    if len(pseudo.labels) < _LEAST_IMAGES:
        return Finding("few_to_estimate", images=len(pseudo.labels))
    if (certainty := pseudo.chance_of(pseudo.labels)) < _LEAST_FOR_AN_ESTIMATE:
        return Finding("labellers_unsure", certainty=certainty)
    return None


def estimate_from_labellers(
    pseudo: "PseudoLabels", answers: np.ndarray, unseen: np.ndarray
) -> Estimate:
    """The labels' own accuracy, less what a model loses against them on the `unseen` images."""
    labels, lost = pseudo.chance_of(pseudo.labels), _lost(pseudo, answers)[unseen]
    margin = math.hypot(_LEAST_MARGIN + _MARGIN_FOR_DOUBT * (1 - labels), _margin(lost))
    share = labels - float(lost.mean())
    return _percentages(share, share - margin, share + margin)


def gap_to_new(pseudo: "PseudoLabels", answers: np.ndarray, unseen: np.ndarray) -> Gap:
    lost = _lost(pseudo, answers)
    return Gap(points=100 * (lost[unseen].mean() - lost.mean()), margin=100 * _margin(lost[unseen]))


def _lost(pseudo: "PseudoLabels", answers: np.ndarray) -> np.ndarray:
    chances, rows = pseudo.calibrated.numpy(), np.arange(len(answers))
    return chances[rows, pseudo.labels.numpy()] - chances[rows, answers]


def _margin(lost: np.ndarray) -> float:
    """Of the mean. One more mistake is counted, as a few images may show none."""
    return _Z_90 * float(np.append(lost, 1).std()) / math.sqrt(len(lost))


def estimate_from_sample(right: np.ndarray, confidence: np.ndarray, others: np.ndarray) -> Estimate:
    """Prediction-powered inference (Angelopoulos et al., 2023), with a 95% interval.

    `right` and `confidence` are of a random sample, and `others` is the confidence on the rest.
    The normal interval is too short for a small sample of a good model, so this is Wilson's, at
    the sample size that would give the same variance.
    """
    right, count = right.astype(float), len(right)
    share, gain = float(right.mean()), 1.0
    # With fewer mistakes than this, their link to the confidence cannot be told from chance.
    if min(right.sum(), count - right.sum()) >= 5:
        spread = np.concatenate([confidence, others]).var() * (1 + count / len(others))
        slope = float(np.clip(np.cov(right, confidence)[0, 1] / (spread or 1), 0, 1))
        share += slope * float(others.mean() - confidence.mean())
        variance = (right - slope * confidence).var() + slope**2 * others.var() * count / len(
            others
        )
        gain = min(_MOST_GAIN, float(right.var() / max(variance, 1e-9)))
    share = float(np.clip(share, 0, 1))
    return _percentages(share, *wilson_interval(share * count * gain, count * gain))


def _percentages(share: float, low: float, high: float) -> Estimate:
    share, low, high = (100 * np.clip([share, low, high], 0, 1)).tolist()
    return Estimate(accuracy=share, low=low, high=high)


def random_sample(rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A larger sample begins with the smaller one."""
    return np.random.default_rng(seed).permutation(rows)[:count]
