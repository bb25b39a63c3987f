"""The settings of source pretraining."""

from pydantic import Field

from pcam.training.settings import TrainingSettings


class PretrainSettings(TrainingSettings):
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)
