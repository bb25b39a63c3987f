"""The record of a target's pseudo-labels, which pairing, training and judging all read."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

FOREIGN_ABOVE = 0.5
SURE_OF_A_DOMAIN = 0.92
"""The `certainty` from which the teachers are taken to know a domain."""

_NOTABLE_FOREIGN_SHARE = 0.1


class PseudoLabels(NamedTuple):
    """A row for each target image."""

    probabilities: Tensor
    calibrated: Tensor
    """Each class's chance of being right: not yet made sure by the neighbours, nor smoothed."""
    foreign_chance: Tensor
    """Above one half, the image seems to be of no class."""
    dissent: Tensor
    """The share of the labellers' parts, such as the teachers' probes, that answer otherwise."""
    doubt: Tensor
    """1 less those parts' mean probability of the label."""

    @classmethod
    def of_one_model(cls, chances: Tensor) -> "PseudoLabels":
        """It has no parts that could dissent, and takes no image for foreign."""
        nothing = chances.new_zeros(len(chances))
        return cls(chances, chances, nothing, nothing, 1 - chances.amax(dim=1))

    @property
    def labels(self) -> Tensor:
        return self.probabilities.argmax(dim=1)

    @property
    def foreign(self) -> Tensor:
        return self.foreign_chance > FOREIGN_ABOVE

    @property
    def suspects(self) -> Tensor:
        """`foreign`, unless it marks no more images than it does in many an ordinary target."""
        return self.foreign & (self.foreign.float().mean() >= _NOTABLE_FOREIGN_SHARE)

    def select(self, rows: Tensor) -> "PseudoLabels":
        return PseudoLabels(*(each[rows] for each in self))

    def chance_of(self, labels: Tensor) -> float:
        """The share of `labels` that the labellers expect to be right."""
        return float(self.calibrated.gather(1, labels[:, None]).mean())


class Labelling(NamedTuple):
    """What one labeller gives."""

    labels: PseudoLabels
    weights: Mapping[str, Tensor] = {}
    """What it has fitted, for a method that ships the labeller as a model."""
    steadiness: float = 0.5
    """The `agreement` of two of its looks at the target, by which it is weighed against others."""


def certainty(probabilities: Tensor) -> float:
    return float(probabilities.amax(dim=1).mean())
