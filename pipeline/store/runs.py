"""What a training leaves beside its model."""

from pathlib import Path
from typing import Any, Self

from .layout import Run
from .record import Record
from .tables import Column, Table

RUN_FILE = "run.json"

Points = list[tuple[int, str, float]]
"""Each a step, a curve's name and a value."""


class RunOrigin(Record):
    """What is known of a run before it trains."""

    fingerprint: str
    """A digest of its settings, code and inputs."""
    parameters: dict[str, Any]
    data: dict[str, str]


class RunRecord(RunOrigin):
    steps: int
    kept: int


class LiveHeader(Record):
    """The first line of the file of points that a stage writes while it trains."""

    runs: list[Run]
    origin: RunOrigin


class Curves(Table):
    FILE = "curves.parquet"
    step = Column()
    name = Column()
    value = Column()

    def points(self) -> Points:
        return list(zip(self.step.tolist(), self.name.tolist(), self.value.tolist(), strict=True))


class Predictions(Table):
    """The kept model's, with a row for each target image."""

    FILE = "predictions.parquet"
    probabilities = Column()
    features = Column()
    reference = Column()
    box = Column()
    round_labels = Column()
    """The label after each round. Released workspaces lack it for the source model."""


class ModelFacts(Record):
    """The part of a model's card that can be read without torch."""

    class Crop(Record):
        centre_crop: float

    class Provenance(Record):
        weights_sha256: str
        data: dict[str, str]
        versions: dict[str, str]

    classes: list[str]
    preprocessing: Crop
    provenance: Provenance

    @classmethod
    def of(cls, model: Path) -> Self:
        return cls.read(model / "model.json")
