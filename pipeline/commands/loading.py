"""The model that a command's argument stands for."""

from pathlib import Path

from pcam.devices import pick_device
from pcam.model import Classifier, load

from ..store.recommended import model_folder


def load_on(device: str, model: Path, precision: str | None) -> Classifier:
    return load(model_folder(model), precision).to(pick_device(device))
