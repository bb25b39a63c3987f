"""What the stages have stored about a task and its runs, row by row."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from pcam.data.images import decode_image, read_bytes
from pcam.explanations import Explanations

from ...store import layout
from ...store.domains import Files, Labels
from ...store.evaluations import EVALUATION_FILE, Evaluation
from ...store.explanations import read_explanations
from ...store.features import SourceFeatures, TargetFeatures
from ...store.runs import Curves, Predictions
from ...store.target_labels import class_numbers

_LEAST_SIDE = 400


class TaskOutputs:
    """`source` and `target` are the source model's view. Labels are -1 where unknown."""

    def __init__(self, baseline: layout.Run, mapping: Mapping[str, str]) -> None:
        self.classes = Evaluation.read(baseline.evaluation / EVALUATION_FILE).classes
        features = layout.features(baseline.source, baseline.target, baseline.seed)
        self.source, self.target = SourceFeatures(features), TargetFeatures(features)
        names = Labels(layout.index(baseline.target)).label
        self.truth = class_numbers(names.tolist(), self.classes, mapping)
        self._paths = {
            role: Files(layout.index(name)).path
            for role, name in (("source", baseline.source), ("target", baseline.target))
        }

    @property
    def labelled(self) -> bool:
        return bool((self.truth >= 0).any())

    def image(self, role: str, row: int) -> Image.Image:
        path = os.fsdecode(self._paths[role][self.source.row[row] if role == "source" else row])
        return decode_image(read_bytes(path), path, min_side=_LEAST_SIDE)


@dataclass(frozen=True)
class RunOutputs:
    run: layout.Run
    task: TaskOutputs

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions(self.run.record)

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.predictions.probabilities.argmax(axis=1)

    @cached_property
    def explanations(self) -> Explanations | None:
        return read_explanations(self.run.record)

    @cached_property
    def boxes(self) -> dict[str, np.ndarray]:
        """Those that each domain was trained within. Empty for a model that does not crop."""
        known = self.explanations
        if known is None or known.source_boxes is None or known.target_boxes is None:
            return {}
        return {"source": known.source_boxes, "target": known.target_boxes}

    @cached_property
    def curves(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        table = Curves(self.run.record)
        chosen = {name: table.name == name for name in dict.fromkeys(table.name)}
        return {name: (table.step[rows], table.value[rows]) for name, rows in chosen.items()}


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` rows, evenly spaced. Rows are in the order of their hashes, so as if drawn."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).astype(int))
