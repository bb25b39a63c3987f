"""The features of a task's domains, with a row for each image."""

from pathlib import Path

import numpy as np

from .tables import Column, Table


class DomainReference(Table):
    """Features that no candidate has trained. Its file has the domain's name."""

    reference = Column()
    """Those of each view, side by side."""
    views = Column()
    """Their number. Released workspaces lack it, and have only their mean."""

    def __init__(self, place: Path) -> None:
        self.file = place

    def each_view(self) -> np.ndarray:
        views = self.views[0] if self.has("views") else 1
        return self.reference.reshape(len(self.reference), views, -1)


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
