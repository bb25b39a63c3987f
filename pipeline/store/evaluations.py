"""A run's scores against target labels, as percentages."""

from .record import Record

EVALUATION_FILE = "evaluation.json"


class Scores(Record):
    images: int
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    mean_class_accuracy: float
    unscored: int
    confusion: list[tuple[int, int, int]]
    """A true class, a predicted class and their count, wherever that is above 0."""


class RoundScores(Record):
    accuracy: list[float]
    mean_class_accuracy: list[float]


class Evaluation(Record):
    """Scores are None where no image has a label."""

    classes: list[str]
    target: Scores | None
    rounds: RoundScores | None = None
    held_out: Scores | None = None

    @property
    def has_held_out_images(self) -> bool:
        return "held_out" in self.model_fields_set
