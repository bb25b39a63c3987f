"""The tasks of `benchmarks.domains`, each with its images, and the variants that are made of it."""

import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.tasks import MOST_HELD_OUT, NEW_IMAGES
from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.inputs.domain import index_domain

_SMALL_TARGET, _RAREST = 50, 0.1


class Labelled(NamedTuple):
    images: ImageSet
    names: list[str]

    def select(self, rows: Sequence[int]) -> "Labelled":
        return Labelled(self.images.select(rows), [self.names[row] for row in rows])

    def sample(self, most: int = MOST_HELD_OUT) -> "Labelled":
        count = len(self.names)
        return self.select(random.Random(0).sample(range(count), min(count, most)))

    def thinned(self, share: Callable[[str], float]) -> "Labelled":
        """The first of each class. They are in the order of their hashes, which is at random."""
        rows = []
        for name in sorted(set(self.names)):
            members = [row for row, each in enumerate(self.names) if each == name]
            rows += members[: math.ceil(share(name) * len(members))]
        return self.select(sorted(rows))


class Case(NamedTuple):
    source: Labelled
    target: Labelled
    new: Labelled | None
    """More images of the target's domain, in the same shares, on which nothing adapts."""
    foreign: Labelled | None
    """Images of the target's domain whose classes neither the source nor the target has."""

    def table(self, set_aside: float) -> ImageTable:
        return ImageTable.of(*self.source, self.target.images, set_aside=set_aside)

    def truth(self, images: Labelled) -> Tensor:
        classes = sorted(set(self.source.names))
        return torch.tensor([classes.index(name) for name in images.names])


VARIANTS = (
    *("whole", "skewed_target", "lacking_classes", "small_target"),
    *("skewed_source", "starved_source", "fewer_classes"),
)


def read_case(data: Path, task: tuple[str, str], variant: str) -> Case:
    source, target = (read_labelled(data / each) for each in task)
    domain = read_labelled(data / NEW_IMAGES[task[1]]) if task[1] in NEW_IMAGES else None
    new = domain and new_images(domain, target)
    order = random.Random(0).sample(classes := sorted(set(source.names)), len(classes))

    def falling(name: str) -> float:
        return _RAREST ** (order.index(name) / (len(order) - 1))

    def first_half(name: str) -> float:
        return order.index(name) < max(2, len(order) / 2)

    if variant == "skewed_source":
        source = source.thinned(falling)
    elif variant == "starved_source":
        source = source.thinned(lambda name: first_half(name) or 1e-9)
    elif variant == "small_target":
        share = _SMALL_TARGET / len(target.names)
        target = target.thinned(lambda _: share)
    elif variant != "whole":
        kept = falling if variant == "skewed_target" else first_half
        target, new = target.thinned(kept), new and new.thinned(kept)
        source = source.thinned(kept) if variant == "fewer_classes" else source
    foreign = domain and domain.thinned(lambda name: name not in source.names)
    return Case(source, target, new, foreign.sample() if foreign and foreign.names else None)


def read_labelled(path: Path) -> Labelled:
    domain = index_domain([path], path.stem, 0)
    paths, hashes = zip(*((each.entry.path, each.sha256) for each in domain.images), strict=True)
    return Labelled(ImageSet(paths, hashes, domain.decodings), [*map(str, domain.labels)])


def new_images(domain: Labelled, target: Labelled) -> Labelled:
    seen, both = (
        set(target.images.hashes or ()),
        zip(domain.images.hashes or (), domain.names, strict=True),
    )
    rows = [row for row, (sha, name) in enumerate(both) if name in target.names and sha not in seen]
    return domain.select(rows).sample()
