"""A task's images, each with its role and with what training may know of its label."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from pcam.data.image_set import ImageSet
from pcam.errors import UserError

FOREIGN, NO_LABEL = -1, -2
"""In place of a class: the image is of none, or nobody has said."""
Rows = Tensor | slice

_LEAST_TO_SPARE_SOME, _ENOUGH_ASIDE, _MOST_SET_ASIDE = 40, 8, 500


class Role(IntEnum):
    """It also gives the domain: all but the first are the target's."""

    SOURCE = 0
    GIVEN = 1
    """Labelled by the user for training. It has a second row if it is adapted on too."""
    TARGET = 2


@dataclass(frozen=True)
class ImageTable:
    """Rows are sorted by role, so each role is a slice. No label that scores is among them."""

    images: ImageSet
    labels: Tensor
    roles: Tensor
    origins: Tensor
    """Each row's place in the index that it came from."""
    classes: list[str]
    given_hashes: Collection[str] = ()
    """Of the images whose labels were given, with those that were marked as unknown."""
    allows_unknown: bool = False
    share_aside: float = 0.0
    known_loss: float = 0.0
    """The share of known images that may be called unknown for their distance."""

    @classmethod
    def of(
        cls,
        source: ImageSet,
        names: Sequence[str | None],
        target: ImageSet | None = None,
        given: Collection[str] = (),
        unknown: bool = False,
        set_aside: float = 0.0,
        known_loss: float = 0.0,
    ) -> Self:
        """`source` and its class `names` include the `given` images, as its index has them.

        Without a name, a given image is foreign, and any other is left out.
        """
        target, classes = target or ImageSet([], []), sorted({n for n in names if n is not None})
        numbers = {name: number for number, name in enumerate(classes)}
        labels = [FOREIGN if name is None else numbers[name] for name in names]
        hashes = source.hashes or [""] * len(source)
        said = {each: label for each, label in zip(hashes, labels, strict=True) if each in given}
        roles = [Role.GIVEN if each in said else Role.SOURCE for each in hashes]
        rows = sorted((r for r, n in enumerate(names) if n is not None), key=roles.__getitem__)
        of_target = [said.get(each, NO_LABEL) for each in target.hashes or [""] * len(target)]
        return cls(
            source.select(rows) + target,
            torch.tensor([labels[row] for row in rows] + of_target),
            torch.tensor([roles[row] for row in rows] + [Role.TARGET] * len(target)),
            torch.tensor([*rows, *range(len(target))]),
            classes,
            sorted(said),
            unknown or FOREIGN in said.values(),
            set_aside,
            known_loss,
        )

    @cached_property
    def labelled_rows(self) -> slice:
        return slice(0, int((self.roles < Role.TARGET).sum()))

    @cached_property
    def given_rows(self) -> slice:
        return slice(int((self.roles < Role.GIVEN).sum()), self.labelled_rows.stop)

    @property
    def source_rows(self) -> slice:
        """The given images stand in for a source that has no others."""
        return slice(0, self.given_rows.start or self.given_rows.stop)

    @property
    def has_given(self) -> bool:
        return self.given_rows.start < self.given_rows.stop

    @cached_property
    def labelled(self) -> ImageSet:
        return self.images.select(range(self.labelled_rows.stop))

    @cached_property
    def target(self) -> ImageSet:
        return self.images.select(range(self.labelled_rows.stop, len(self.images)))

    @property
    def known_labels(self) -> Tensor:
        """Those of `labelled`."""
        return self.labels[self.labelled_rows]

    @property
    def target_labels(self) -> Tensor:
        return self.labels[self.labelled_rows.stop :]

    @cached_property
    def adapted_on(self) -> Tensor:
        """The places in `target` of the images that are not foreign."""
        return (self.target_labels != FOREIGN).nonzero()[:, 0]

    @cached_property
    def share_drawn(self) -> float:
        """`share_aside`, within the limits for a small target and a large one."""
        count = len(set(self.target.hashes or ()))
        return (
            min(self.share_aside, _MOST_SET_ASIDE / count) if count >= _LEAST_TO_SPARE_SOME else 0
        )

    @cached_property
    def aside(self) -> Tensor:
        """Marks the target images on which no network trains, so that they stand for new ones.

        An image's hash decides. So its copies go with it, and as a target grows, no image that a
        model has trained on is set aside later.
        """
        if not (share := self.share_drawn):
            return torch.zeros(len(self.target), dtype=torch.bool)
        hashes = self.target.hashes or []
        drawn = torch.tensor([int(each[-8:], 16) < share * 16**8 for each in hashes])
        return drawn & self._unlabelled

    @cached_property
    def trained_on(self) -> Tensor:
        """Those of `adapted_on` that are not set aside."""
        rows = self.adapted_on[~self.aside[self.adapted_on]]
        return rows if len(rows) else self.adapted_on

    @cached_property
    def distinct_target(self) -> Tensor:
        """The place in `target` of the first of each image's copies."""
        hashes = np.array(self.target.hashes or range(len(self.target)))
        return torch.from_numpy(np.unique(hashes, return_index=True)[1])

    def unseen(self, trained: bool) -> Tensor:
        """Marks the target images that stand for new ones, to a model that has `trained` on it.

        Where too few are set aside, all must do.
        """
        if trained and self.has_enough_aside:
            return self.aside
        unlabelled = self._unlabelled
        return unlabelled if unlabelled.sum() >= _ENOUGH_ASIDE else torch.ones_like(unlabelled)

    @property
    def has_enough_aside(self) -> bool:
        return int(self.aside[self.distinct_target].sum()) >= _ENOUGH_ASIDE

    @cached_property
    def _unlabelled(self) -> Tensor:
        """Marks the target images that were not given, and that the source lacks."""
        seen = {*(self.labelled.hashes or ()), *self.given_hashes}
        return torch.tensor(
            [each not in seen for each in self.target.hashes or [""] * len(self.target)]
        )

    def of_labelled(self, indexed: Tensor) -> Tensor:
        """From a row for each image of the source's index to one for each of `labelled`."""
        return indexed[self.origins[self.labelled_rows]]

    def without_target(self) -> Self:
        rows = self.labelled_rows
        columns = {name: getattr(self, name)[rows] for name in ("labels", "roles", "origins")}
        return replace(self, images=self.labelled, **columns)

    def screened(self, suspects: Tensor) -> Self:
        """With these target images marked as foreign, if any may be. The user's word stands."""
        if not self.allows_unknown:
            return self
        labels = self.target_labels.masked_fill(suspects & (self.target_labels < 0), FOREIGN)
        if (labels == FOREIGN).all():
            raise UserError("Every target image is unknown, so there is nothing to adapt to.")
        return replace(self, labels=torch.cat([self.known_labels, labels]))

    def complete(self, guess: Callable[[Rows], Tensor]) -> Tensor:
        """The target's labels, with a guess where there is none. `guess` sees no foreign row."""
        labels = self.target_labels.clone()
        rows = self.adapted_on if (labels == FOREIGN).any() else slice(None)  # which copies nothing
        labels[rows] = torch.where(labels[rows] == NO_LABEL, guess(rows), labels[rows])
        return labels
