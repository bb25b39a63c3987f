"""Which model to use, and what to beware of, decided without target labels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pcam.evaluation.label_free import ReverseValidation, agreement, information

BASELINE = "source_only"
VETO_DROP = 0.1


class Verdict(NamedTuple):
    recommended: str
    reason: str
    scores: dict[str, dict[str, float]]
    warnings: dict[str, list[str]]


class Judge:
    """Scores target probabilities against those of the source model, `baseline`."""

    def __init__(self, reverse_validation: ReverseValidation, baseline: np.ndarray) -> None:
        self._reverse_validation, self.baseline = reverse_validation, baseline
        self._floor = reverse_validation(baseline) - VETO_DROP

    def score(self, probabilities: np.ndarray) -> float:
        """Higher is better. A vetoed model scores below every other."""
        vetoed = self._reverse_validation(probabilities) < self._floor
        return information(probabilities) - vetoed

    def verdict(self, candidates: Mapping[str, np.ndarray], classes: Sequence[str]) -> Verdict:
        agreements = agreement(list(candidates.values()))
        scores = {
            name: {
                "score": self.score(probabilities),
                "information": information(probabilities),
                "reverse_validation": self._reverse_validation(probabilities),
                "agreement": agreed,
            }
            for (name, probabilities), agreed in zip(candidates.items(), agreements, strict=True)
        }
        warnings = {name: self._warnings(each, classes) for name, each in candidates.items()}
        best = max(scores, key=lambda name: scores[name]["score"])
        reason = "It has the best label-free score."
        return Verdict(best, reason, scores, warnings)

    def _warnings(self, probabilities: np.ndarray, classes: Sequence[str]) -> list[str]:
        return []
