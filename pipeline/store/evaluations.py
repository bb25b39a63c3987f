"""A run's scores against target labels, as percentages."""

from pcam.evaluation.estimate import Estimate
from pcam.evaluation.scoring import Scores

from .record import Record

EVALUATION_FILE = "evaluation.json"


class RoundScores(Record):
    accuracy: list[float]
    mean_class_accuracy: list[float]


class Evaluation(Record):
    """Scores are None where no image has a label."""

    classes: list[str]
    target: Scores | None
    rounds: RoundScores | None = None
    held_out: Scores | None = None
    given: int = 0
    """Images of the target that are left out of the scores, as their labels were trained on."""
    source_copies: int = 0
    """Those that are left out, as the source has them too."""
    unlabelled: int = 0
    from_sample: Estimate | None = None
    """Where only some of the target's images have labels, and those are a random sample."""

    @property
    def speaks_for_target(self) -> bool:
        """Whether its scores are of more than the images that someone chose to label."""
        return bool(self.held_out or self.from_sample or (self.target and not self.unlabelled))

    @property
    def has_held_out_images(self) -> bool:
        return "held_out" in self.model_fields_set
