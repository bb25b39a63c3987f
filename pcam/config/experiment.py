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
    target_labels: list[str] = Field(default_factory=list)
    """Lists or folders of labelled target images that training may use."""
    reference: ReferenceSettings = ReferenceSettings()
    runtime: RuntimeSettings = RuntimeSettings()
