"""What the stages have stored about a task and its runs, row by row."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from pcam.data.images import decode_image, read_bytes
from pcam.explanations import Explanations
from pcam.judging.scoring import UNLABELLED, true_numbers
from pcam.unknown import UNKNOWN

from ...store import layout
from ...store.domains import Files, Images, Labels
from ...store.explanations import read_explanations
from ...store.features import SourceFeatures, TargetFeatures
from ...store.pseudo_labels import teachers_labels
from ...store.results import EVALUATION_FILE, Evaluation
from ...store.runs import Curves, ModelFacts, Predictions

_LEAST_SIDE = 400


class TaskOutputs:
    """`source` and `target` are the source model's view.

    Answers and true labels are numbered as in `pcam.judging.scoring`.
    """

    def __init__(
        self, baseline: layout.Run, mapping: Mapping[str, str], methods: Sequence[str] = ()
    ) -> None:
        self.classes = Evaluation.read(baseline.evaluation / EVALUATION_FILE).classes
        self.answer_names = [*self.classes, UNKNOWN]
        features = layout.features(baseline.source, baseline.target, baseline.seed)
        self.source, self.target = SourceFeatures(features), TargetFeatures(features)
        self.label_names = Labels(layout.index(baseline.target)).label
        self.truth = true_numbers(self.label_names.tolist(), self.classes, mapping)
        self.baseline_answers = Predictions(baseline.record).answer_probabilities().argmax(axis=1)
        self.pseudo_labels = teachers_labels(
            [baseline, *(baseline._replace(method=m) for m in methods)]
        )
        indexes = {"source": layout.index(baseline.source), "target": layout.index(baseline.target)}
        self._files = {role: Files(index) for role, index in indexes.items()}
        self._images = {role: Images(index) for role, index in indexes.items()}

    def image(self, role: str, row: int) -> Image.Image:
        row = self._in_index(role, row)
        path, decoding = self._files[role].paths[row], self._images[role].decodings[row]
        return decode_image(read_bytes(path), path, decoding, min_side=_LEAST_SIDE)

    def name(self, role: str, row: int) -> str:
        return os.fsdecode(self._files[role].name[self._in_index(role, row)])

    def _in_index(self, role: str, row: int) -> int:
        return self.source.row[row] if role == "source" else row


@dataclass(frozen=True)
class RunOutputs:
    run: layout.Run
    task: TaskOutputs

    @cached_property
    def predictions(self) -> Predictions:
        return Predictions(self.run.record)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return self.predictions.answer_probabilities()

    @cached_property
    def predicted(self) -> np.ndarray:
        return self.probabilities.argmax(axis=1)

    @cached_property
    def foreign(self) -> np.ndarray:
        """What it calls unknown, or what the teachers suspect if it cannot say that."""
        classes, pseudo = len(self.task.classes), self.task.pseudo_labels
        if pseudo and self.probabilities.shape[1] == classes:
            return pseudo.suspects.numpy()
        return self.predicted == classes

    @cached_property
    def truth(self) -> np.ndarray:
        """As it is scored: an image that was trained on has no label."""
        seen = ModelFacts.of(self.run.model).seen_images
        hashes = Images(layout.index(self.run.target)).sha256
        return np.where([each in seen for each in hashes], UNLABELLED, self.task.truth)

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation.read(self.run.evaluation / EVALUATION_FILE)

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
