"""What a training leaves beside its model."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, JsonValue

from pcam.errors import UserError
from pcam.judging.metrics import Cost
from pcam.judging.seen_images import SeenImages

from . import layout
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
    seconds: float = 0.0
    """Of training."""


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
    """Of each class, given that the image is of one."""
    unknown = Column()
    """The probability of no class, or NaN if the model cannot say."""
    features = Column()
    reference = Column()
    box = Column()
    round_labels = Column()
    """The label after each round."""

    def answer_probabilities(self) -> np.ndarray:
        """As the saved model gives them: with a last column for unknown, if it can say that."""
        if np.isnan(self.unknown).any():
            return self.probabilities
        return np.column_stack([self.probabilities * (1 - self.unknown[:, None]), self.unknown])


class ModelFacts(Record):
    """The part of a model's card that can be read without torch."""

    VERSION = 3

    class Crop(Record):
        centre_crop: float

    class Provenance(Record):
        weights_sha256: str
        data: dict[str, str]
        versions: dict[str, str]
        given_images: list[str] = Field(default_factory=list)
        source_images: str = ""
        left_out_score: float | None = None

    method: str
    architecture: JsonValue = None
    """None for frozen teachers."""
    classes: list[str]
    preprocessing: Crop
    provenance: Provenance
    temperature: float | None = None
    """None for a model of format 1."""

    @property
    def seen_images(self) -> SeenImages:
        return SeenImages(self.provenance.given_images, self.provenance.source_images)

    @classmethod
    def of(cls, model: Path) -> Self:
        return cls.read(model / layout.MODEL_CARD)


class Times(Record):
    """Only a run that adapted a network has them."""

    training_seconds: float
    test_seconds: float
    """Of one pass over the target."""

    @staticmethod
    def file(run: Run) -> Path:
        return run.record / "times.json"


class Costs(Record):
    """Measured once, so that a model stays on its side of a budget."""

    cost: Cost

    @classmethod
    def of(cls, run: Run) -> Cost:
        return cls.read(cls.file(run)).cost

    @staticmethod
    def file(run: Run) -> Path:
        return run.record / "costs.json"


def starting_models(start_from: Path, method: str) -> dict[str, str]:
    """The hash of the weights in each of the method's model folders."""
    models = start_from / layout.MODELS
    if start_from.resolve() in (Path.cwd(), layout.home().resolve()):
        raise UserError(
            "'start_from' names this workspace, whose models a run deletes before it trains. Set "
            "it to null, and use `pcam run --from-last`."
        )
    if not models.is_dir():
        raise UserError(f"{models} does not exist. Mend 'start_from', or set it to null.")
    folders = sorted(card.parent for card in models.glob(f"*/*/{method}/*/{layout.MODEL_CARD}"))
    return {str(each): ModelFacts.of(each).provenance.weights_sha256 for each in folders}
