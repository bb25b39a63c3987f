"""How a task's students may train, and the course that the step `label` sets for them."""

from pydantic import Field

from pcam.labelling.pseudo_labels import SURE_OF_A_DOMAIN
from pcam.settings import Fraction, Settings
from pcam.training.settings import TrainingSettings

TRAINED = "trained"
"""The trained labeller's name, under which its weights are kept."""


class LabellerSettings(TrainingSettings):
    resolution: float = Field(default=1.0, gt=0, le=4)
    below_certainty: Fraction = SURE_OF_A_DOMAIN
    """It is trained only where the teachers are less sure of the target than this."""


class LearningSettings(Settings):
    """How far a task may ask for more than the teachers and the backbone's usual size."""

    closer_view: float = Field(default=1.0, ge=1, le=4)
    labeller: LabellerSettings | None = None


class Course(Settings):
    resolution: float = 1.0
    unfamiliar: bool = False
    """The teachers were so unsure that a labeller was trained, whether or not it leads."""
    labeller: TrainingSettings | None = None
    """The trained labeller's settings, if it leads. The students then go on from it."""
    trained_share: float = 0.0
    """Its weight in the pseudo-labels."""

    @property
    def trained_leads(self) -> bool:
        return self.labeller is not None

    def of_student(self, settings: TrainingSettings) -> TrainingSettings:
        if self.labeller is None:
            return settings
        keys = ["frozen_blocks", "lr", "augmentation"]
        return settings.model_copy(update={key: getattr(self.labeller, key) for key in keys})
