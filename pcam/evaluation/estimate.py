"""A model's accuracy on the whole target, from the teachers' beliefs or from a labelled sample."""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from pcam.evaluation.metrics import Z_95, wilson_interval

_LEAST_CERTAINTY = 0.85
_MOST_DISSENT = 0.4
# Teachers share mistakes, so they overrate a model more often than they underrate it.
_MARGIN_BELOW, _MARGIN_ABOVE, _MARGIN_FOR_DISSENT = 0.04, 0.02, 0.1
_LEAST_IMAGES = 20
_NOTABLE_FOREIGN_SHARE = 0.1
_MOST_GAIN = 2.0


class Estimate(BaseModel):
    """Percentages."""

    accuracy: float
    low: float
    high: float


class Beliefs(NamedTuple):
    """What the teachers make of each target image."""

    probabilities: np.ndarray
    """Fused, and from before the target's neighbourhoods made them sure."""
    labels: np.ndarray
    """Their final answer."""
    dissent: np.ndarray
    """The share of the probes that answer otherwise."""
    doubt: np.ndarray
    """1 less the probes' mean probability of that answer."""
    foreign: np.ndarray
    """Whether the image seems to be of no class."""

    @property
    def suspects(self) -> np.ndarray:
        """`foreign`, unless it marks no more images than it does in many an ordinary target."""
        return self.foreign & (self.foreign.mean() >= _NOTABLE_FOREIGN_SHARE)

    def select(self, rows: np.ndarray) -> "Beliefs":
        return Beliefs(*(each[rows] for each in self))

    def chance_of(self, labels: np.ndarray) -> float:
        """The share of `labels` that the teachers expect to be right."""
        return float(self.probabilities[np.arange(len(labels)), labels].mean())


def why_withheld(beliefs: Beliefs) -> str | None:
    if len(beliefs.labels) < _LEAST_IMAGES:
        return f"{len(beliefs.labels)} images are too few"
    if (dissent := beliefs.dissent.mean()) > _MOST_DISSENT:
        return f"the teachers disagree on {dissent:.0%} of their answers"
    if (certainty := beliefs.chance_of(beliefs.labels)) < _LEAST_CERTAINTY:
        return f"the teachers see these classes badly, and are only {certainty:.0%} sure of them"
    return None


def withheld_message(
    beliefs: Beliefs | None, methods: Collection[str], labels_given: bool = False
) -> str | None:
    """The cause, and then the steps that are not yet taken."""
    cause = "there are no teachers" if beliefs is None else why_withheld(beliefs)
    if cause is None:
        return None
    text = f"No accuracy is estimated, as {cause}."
    if labels_given:  # with which the teachers look at patches themselves
        return f"{text} Labels given for training cannot measure a model, so label a random sample."
    text += " Label some images."
    if beliefs is None or len(beliefs.labels) < _LEAST_IMAGES or "patch_probe" in methods:
        return text
    return f"{text} If the classes differ in fine shape or texture, add patch_probe to the methods."


def estimate_from_beliefs(beliefs: Beliefs, labels: np.ndarray) -> Estimate:
    """The margins are a rule of thumb, and no confidence interval."""
    share = beliefs.chance_of(labels)
    margin = Z_95 * math.sqrt(max(0, share * (1 - share)) / len(labels))
    margin += _MARGIN_FOR_DISSENT * float(beliefs.dissent.mean())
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
