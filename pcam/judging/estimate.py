"""A model's accuracy on the whole target, from its pseudo-labels or from a labelled sample."""

import math
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from pcam.judging.metrics import Z_95, Finding, wilson_interval

if TYPE_CHECKING:  # so that reading a result needs no torch
    from pcam.labelling.pseudo_labels import PseudoLabels

_LEAST_CERTAINTY = 0.85
_MOST_DISSENT = 0.4
# Teachers share mistakes, so they overrate a model more often than they underrate it.
_MARGIN_BELOW, _MARGIN_ABOVE, _MARGIN_FOR_DISSENT = 0.04, 0.02, 0.1
_LEAST_IMAGES = 20
_MOST_GAIN = 2.0


class Estimate(BaseModel):
    """Percentages."""

    accuracy: float
    low: float
    high: float


def why_withheld(pseudo: "PseudoLabels | None", trained_leads: bool = False) -> Finding | None:
    if pseudo is None:
        return Finding("no_teachers")
    if len(pseudo.labels) < _LEAST_IMAGES:
        return Finding("few_to_estimate", images=len(pseudo.labels))
    if trained_leads:
        return Finding("self_taught")
    if (dissent := float(pseudo.dissent.mean())) > _MOST_DISSENT:
        return Finding("teachers_disagree", dissent=dissent)
    if (certainty := pseudo.chance_of(pseudo.labels)) < _LEAST_CERTAINTY:
        return Finding("teachers_unsure", certainty=certainty)
    return None


def estimate_from_teachers(pseudo: "PseudoLabels", labels: np.ndarray) -> Estimate:
    """The margins are a rule of thumb, and no confidence interval."""
    share = pseudo.chance_of(pseudo.labels.new_tensor(labels))
    margin = Z_95 * math.sqrt(max(0, share * (1 - share)) / len(labels))
    margin += _MARGIN_FOR_DISSENT * float(pseudo.dissent.mean())
    return _percentages(share, share - margin - _MARGIN_BELOW, share + margin + _MARGIN_ABOVE)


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
    return Estimate(accuracy=100 * share, low=100 * max(0, low), high=100 * min(1, high))


def random_sample(rows: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A larger sample begins with the smaller one."""
    return np.random.default_rng(seed).permutation(rows)[:count]
