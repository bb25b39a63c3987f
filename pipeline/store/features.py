"""The tables that a task's methods start from: its features, and their first pairs."""

from pathlib import Path

import numpy as np

from .tables import Column, Table


class DomainReference(Table):
    """Features that no candidate has trained. Its file has the domain's name."""

    reference = Column()
    """Those of each view, side by side."""
    views = Column()
    """Their number."""

    def __init__(self, place: Path) -> None:
        self.file = place

    def each_view(self) -> np.ndarray:
        return self.reference.reshape(len(self.reference), self.views[0], -1)


class SourceFeatures(Table):
    """The source model's view of the labelled source images."""

    FILE = "source.parquet"
    features = Column()
    probabilities = Column()
    reference = Column()
    label = Column()
    row = Column()
    """The image's place in its domain's index."""


class TargetFeatures(Table):
    FILE = "target.parquet"
    features = Column()
    probabilities = Column()
    reference = Column()


class Pairs(Table):
    """Every candidate pair."""

    FILE = "pairs.parquet"
    source = Column()
    target = Column()
    similarity = Column()
    kept = Column()


class FirstLabels(Table):
    """-1 for a foreign image."""

    FILE = "pseudo_labels.parquet"
    label = Column()
