"""The file in which a run keeps its `Explanations`."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from pcam.explanations import Explanations, Figure, HeatMaps, Matrix
from pcam.files import check_version

from .migrations import figures_of_version_1

FORMAT_VERSION = 2

_NAME = "insight.safetensors"
_KINDS: dict[str, type[Figure]] = {kind.__name__: kind for kind in (HeatMaps, Matrix)}


def write_explanations(record: Path, explanations: Explanations) -> None:
    """A figure's arrays are named by its number, and its texts lie in the metadata."""
    arrays, texts = _arrays(explanations), []
    for number, figure in enumerate(explanations.figures):
        own = _arrays(figure)
        arrays |= {f"{number}.{name}": array for name, array in own.items()}
        said = {name: text for name, text in vars(figure).items() if name not in own}
        texts.append({"kind": type(figure).__name__, **said})
    # Under one key, since several would be written in an order that varies from run to run.
    metadata = {"pcam": json.dumps({"format_version": FORMAT_VERSION, "figures": texts})}
    (record / _NAME).write_bytes(save(arrays, metadata))


def read_explanations(record: Path) -> Explanations | None:
    """None for the source model, of which `extract` has stored all."""
    if not (record / _NAME).exists():
        return None
    with safe_open(record / _NAME, "numpy") as file:
        metadata = file.metadata()
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  no dict
    header = json.loads(metadata["pcam"]) if "pcam" in metadata else metadata
    check_version(version := int(header["format_version"]), FORMAT_VERSION, record / _NAME)
    figures = figures_of_version_1(arrays) if version == 1 else _figures(header["figures"], arrays)
    shared = {each.name: arrays[each.name] for each in fields(Explanations) if each.name in arrays}
    return Explanations(**shared, figures=figures)


def _arrays(holder: Explanations | Figure) -> dict[str, np.ndarray]:
    return {
        k: np.ascontiguousarray(v) for k, v in vars(holder).items() if isinstance(v, np.ndarray)
    }


def _figures(texts: list[dict[str, Any]], arrays: dict[str, np.ndarray]) -> list[Figure]:
    figures = []
    for number, said in enumerate(texts):
        prefix = f"{number}."
        said |= {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
        figures.append(_KINDS[said.pop("kind")](**said))
    return figures
