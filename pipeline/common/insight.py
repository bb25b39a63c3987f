"""Arrays that a run keeps for its report: what the model looked at, and a sample of features."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from pcam.formats import check_version

FORMAT_VERSION = 1

_NAME = "insight.safetensors"


def write_insight(record: Path, arrays: Mapping[str, np.ndarray]) -> None:
    whole = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    (record / _NAME).write_bytes(save(whole, {"format_version": str(FORMAT_VERSION)}))


def read_insight(record: Path) -> dict[str, np.ndarray]:
    """Empty for the source model, of which `extract` has stored all."""
    if not (record / _NAME).exists():
        return {}
    with safe_open(record / _NAME, "numpy") as file:
        check_version(int(file.metadata()["format_version"]), FORMAT_VERSION, record / _NAME)
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  no dict
