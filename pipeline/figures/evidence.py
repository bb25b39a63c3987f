"""What the stages have stored about a task and its runs, row by row."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from pcam.data.images import decode_image, read_bytes
from pcam.formats import read_json

from ..common import layout
from ..common.insight import read_insight
from ..common.tables import read_table
from ..target_labels import class_numbers

_LEAST_SIDE = 400


class Domains:
    """`source` and `target` are the source model's view. Labels are -1 where unknown."""

    def __init__(self, baseline: layout.Run, mapping: Mapping[str, str]) -> None:
        self.classes: list[str] = read_json(baseline.evaluation / "evaluation.json")["classes"]
        features = layout.features(baseline.source, baseline.target, baseline.seed)
        self.source = read_table(features / "source.parquet", "features", "label", "row")
        self.target = read_table(features / "target.parquet", "features", "probabilities")
        names = read_table(layout.index(baseline.target) / "labels.parquet")["label"]
        self.truth = class_numbers(names.tolist(), self.classes, mapping)
        self._paths = {
            role: read_table(layout.index(name) / "files.parquet", "path")["path"]
            for role, name in (("source", baseline.source), ("target", baseline.target))
        }

    @property
    def labelled(self) -> bool:
        return bool((self.truth >= 0).any())

    def image(self, role: str, row: int) -> Image.Image:
        path = os.fsdecode(self._paths[role][self.source["row"][row] if role == "source" else row])
        return decode_image(read_bytes(path), path, min_side=_LEAST_SIDE)


@dataclass(frozen=True)
class Evidence:
    run: layout.Run
    domains: Domains

    @cached_property
    def predictions(self) -> dict[str, np.ndarray]:
        return read_table(
            self.run.record / "predictions.parquet", "probabilities", "features", "box"
        )

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.predictions["probabilities"].argmax(axis=1)

    @cached_property
    def insight(self) -> dict[str, np.ndarray]:
        return read_insight(self.run.record)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return read_json(self.run.record / "run.json")["parameters"].get("settings", {})

    @cached_property
    def curves(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        table = read_table(self.run.record / "curves.parquet")
        chosen = {name: table["name"] == name for name in dict.fromkeys(table["name"])}
        return {name: (table["step"][rows], table["value"][rows]) for name, rows in chosen.items()}


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` rows, evenly spaced. Rows are in the order of their hashes, so as if drawn."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).astype(int))
