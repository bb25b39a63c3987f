"""What training may know of the target beyond its images: given labels, and foreign images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pcam.errors import UserError

NO_LABEL = -1

Rows = Tensor | slice


@dataclass(frozen=True)
class Hints:
    labels: Tensor
    """For each target image, the class that the user gave, or `NO_LABEL`."""
    foreign: Tensor | None
    """For each target image, whether it is of no class. None where that is never answered."""
    from_target: Tensor
    """For each source image, whether it is one of those that the user gave."""
    images: list[str]
    """The hashes of all the given images."""

    @classmethod
    def of(
        cls, given: Mapping[str, int], source: Sequence[str], target: Sequence[str], unknown: bool
    ) -> Self | None:
        """`given` has a class for each hash, or `NO_LABEL` for an image marked as unknown."""
        if not (given or unknown):
            return None
        marked = torch.tensor([given.get(each) == NO_LABEL for each in target])
        return cls(
            torch.tensor([given.get(each, NO_LABEL) for each in target]),
            marked if unknown or NO_LABEL in given.values() else None,
            torch.tensor([each in given for each in source]),
            sorted(given),
        )

    @property
    def usable(self) -> Tensor:
        """The rows of the target that are adapted on."""
        rows = torch.arange(len(self.labels))
        return rows if self.foreign is None else rows[~self.foreign]

    @property
    def own_source(self) -> Tensor:
        """For each source image, whether it is not a given one, unless the source has no others."""
        return self.from_target if self.from_target.all() else ~self.from_target

    def screened(self, suspects: Tensor) -> Self:
        """The user's word counts for more than a suspicion."""
        assert self.foreign is not None
        foreign = self.foreign | (suspects & (self.labels == NO_LABEL))
        if foreign.all():
            raise UserError("Every target image is unknown, so there is nothing to adapt to.")
        return replace(self, foreign=foreign)


def hinted_labels(hints: Hints | None, guess: Callable[[Rows], Tensor]) -> Tensor:
    """Pseudo-labels from `guess`, which sees no foreign image. Those get `NO_LABEL`."""
    if hints is None:
        return guess(slice(None))
    labels = hints.labels.index_put((hints.usable,), guess(hints.usable))
    return torch.where(hints.labels == NO_LABEL, labels, hints.labels)
