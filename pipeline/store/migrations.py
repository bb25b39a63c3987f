"""Reading what earlier releases left in `out/` as if today's stages had written it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pcam.explanations import Figure, HeatMaps, Matrix

ADDED_COLUMNS: dict[str, Callable[[Any], np.ndarray]] = {
    "decoding": lambda images: np.full(len(images.sha256), "{}"),
    "given": lambda labels: np.zeros(len(labels.label), bool),
    "views": lambda reference: np.ones(len(reference.reference), int),
    "unknown": lambda predictions: np.full(len(predictions.probabilities), np.nan),
    "round_labels": lambda predictions: predictions.probabilities.argmax(axis=1, keepdims=True),
}
"""From a table that lacks the column to what it would hold."""
LABELS_OF_A_RUN = "beliefs.parquet"
"""Before there was a stage `label`, each run that had teachers kept their labels."""


def pseudo_labels_of_a_run(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    calibrated = columns["probabilities"]
    return {
        "probabilities": np.eye(calibrated.shape[1], dtype=np.float32)[columns["labels"]],
        "calibrated": calibrated,
        "foreign_chance": columns["foreign"].astype(np.float32),
        "dissent": columns["dissent"],
        "doubt": columns["doubt"],
    }


def figures_of_version_1(arrays: dict[str, np.ndarray]) -> list[Figure]:
    """insight.safetensors held bare arrays, under names that the report had to know."""
    figures: list[Figure] = []
    if "zoom_maps" in arrays:
        figures.append(HeatMaps("Where it looks", "", arrays["zoom_maps"], arrays["zoom_boxes"]))
    if "transferability" in arrays:
        scores = arrays["transferability"][:, None]
        maps = (scores - scores.min()) / max(np.ptp(scores), 1e-9)
        whole = np.tile(np.array([0.0, 0, 1, 1]), (len(maps), 1, 1))
        figures.append(HeatMaps("Transferability", "", maps, whole))
    if "graph" in arrays:
        figures.append(Matrix("Transferability graph", "", arrays["graph"], "graph"))
    return figures
