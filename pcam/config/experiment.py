"""The settings that decide how models are trained, with or without a workspace."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from pcam.encoders.backbone import BackboneSettings, PreprocessingSettings
from pcam.encoders.reference import ReferenceSettings
from pcam.encoders.settings import TeacherSettings
from pcam.inputs.domain import DataSettings
from pcam.pairing import PairingSettings
from pcam.runtime import RuntimeSettings
from pcam.settings import Settings
from pcam.steps.course import LearningSettings
from pcam.steps.pretrain import PretrainSettings
from pcam.training.settings import TrainingSettings

_USUALLY_SET_ASIDE = 0.2


def _check_name(name: str) -> str:
    # Names go into paths, DVC's dotted keys and its shell commands.
    if not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError(f"{name!r} cannot be a name. Use letters, digits, _ and -.")
    return name


Name = Annotated[str, AfterValidator(_check_name)]


class Experiment(Settings):
    seeds: list[Annotated[int, Field(ge=0, lt=2**32, strict=True)]] = Field(min_length=1)
    data: DataSettings
    backbone: BackboneSettings
    preprocessing: PreprocessingSettings
    pretrain: PretrainSettings
    pairing: PairingSettings = PairingSettings()
    adapt: TrainingSettings
    method: dict[Name, dict[str, Any]]
    teachers: TeacherSettings | None = None
    learning: LearningSettings = LearningSettings()
    unknown: bool = False
    """The target may hold images of no source class."""
    known_loss: float = Field(default=0.05, ge=0, le=0.25)
    """With `unknown`, the share of known images that may be rejected as far from every class."""
    set_aside: float | None = Field(default=None, ge=0, le=0.5)
    """The share of the target on which no network trains."""
    target_labels: list[str] = Field(default_factory=list)
    """Lists or folders of labelled target images that training may use."""
    reference: ReferenceSettings = ReferenceSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @property
    def share_aside(self) -> float:
        """By default none in the papers' protocol, which has neither teachers nor unknowns."""
        if self.set_aside is not None:
            return self.set_aside
        return _USUALLY_SET_ASIDE if self.teachers or self.unknown else 0.0
