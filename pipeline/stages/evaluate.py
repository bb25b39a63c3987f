"""Scores a run against whatever target labels there are. No other stage that scores or trains
can read them."""

from pathlib import Path
from typing import Any

import numpy as np

from pcam.evaluation.metrics import accuracy, confusion_matrix
from pcam.formats import read_json, write_json

from ..common import layout
from ..common.domains import image_files, label_names
from ..common.stage import Stage
from ..common.tables import read_table
from ..target_labels import class_numbers

_BY_ROUND = ("accuracy", "mean_class_accuracy")


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    this = layout.Run(source, target, method, seed)
    classes = read_json(stage.input(this.model) / "model.json")["classes"]
    predictions = read_table(stage.input(this.record) / "predictions.parquet")
    mapping = stage.param("data.class_mapping")
    labels = class_numbers(label_names(stage, layout.index(target)), classes, mapping)
    predicted = predictions["probabilities"].argmax(axis=1)
    scores: dict[str, Any] = {"target": _score(labels, predicted, len(classes))}
    if scores["target"]:
        rounds = predictions.get("round_labels", predicted[:, None]).T
        each = [_score(labels, found, len(classes)) or {} for found in rounds]
        scores["rounds"] = {name: [one[name] for one in each] for name in _BY_ROUND}
    if target in stage.param("held_out"):
        index = layout.index(target, "held_out")
        labels = class_numbers(label_names(stage, index), classes, mapping)
        scores["held_out"] = _score(labels, _predict(stage, this.model, index), len(classes))
    write_json(this.evaluation / "evaluation.json", {"classes": classes, **scores})


def _score(labels: np.ndarray, predicted: np.ndarray, classes: int) -> dict[str, Any] | None:
    """Images without a label, or of a class that the source lacks, are not scored."""
    known = labels >= 0
    if not known.any():
        return None
    confusion = confusion_matrix(labels[known], predicted[known], classes)
    cells = [[int(i), int(j), int(confusion[i, j])] for i, j in np.argwhere(confusion)]
    return {**accuracy(confusion)._asdict(), "unscored": int((~known).sum()), "confusion": cells}


def _predict(stage: Stage, folder: Path, index: Path) -> np.ndarray:
    # Imported here, as only a held-out split needs the model.
    from pcam.data.image_set import ImageSet
    from pcam.model import load

    from ..computing.runtime import runtime_of

    model = load(folder)
    loader = runtime_of(stage).loader(model.card.preprocessing)
    outlook = model.method.to(loader.device).survey(ImageSet(*image_files(stage, index)), loader)
    return outlook.logits.argmax(dim=1).numpy()
