"""Scores a run against whatever target labels there are. No other stage that scores or trains
can read them."""

import numpy as np

from pcam.evaluation.metrics import accuracy, confusion_matrix

from ..store import layout
from ..store.domains import label_names
from ..store.evaluations import EVALUATION_FILE, Evaluation, RoundScores, Scores
from ..store.method_code import read_method_plan
from ..store.runs import ModelFacts, Predictions
from ..store.stage import Stage
from ..store.target_labels import class_numbers


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    this = layout.Run(source, target, method, seed)
    classes = ModelFacts.of(stage.input(this.model)).classes
    predictions, mapping = Predictions(stage.input(this.record)), stage.param("data.class_mapping")
    labels = class_numbers(label_names(stage, layout.index(target)), classes, mapping)
    predicted = predictions.probabilities.argmax(axis=1)
    evaluation = Evaluation(classes=classes, target=_score(labels, predicted, len(classes)))
    if evaluation.target:
        rounds = predictions.round_labels.T if predictions.has("round_labels") else [predicted]
        each = [scores for found in rounds if (scores := _score(labels, found, len(classes)))]
        by_round = {name: [getattr(one, name) for one in each] for name in RoundScores.model_fields}
        evaluation = evaluation.model_copy(update={"rounds": RoundScores(**by_round)})
    if target in stage.param("held_out"):
        names = label_names(stage, layout.index(target, "held_out"))
        scores = _score(class_numbers(names, classes, mapping), _predict(stage, this), len(classes))
        evaluation = evaluation.model_copy(update={"held_out": scores})
    evaluation.write(this.evaluation / EVALUATION_FILE)


def _score(labels: np.ndarray, predicted: np.ndarray, classes: int) -> Scores | None:
    """Images without a label, or of a class that the source lacks, are not scored."""
    known = labels >= 0
    if not known.any():
        return None
    confusion = confusion_matrix(labels[known], predicted[known], classes)
    cells = [(int(i), int(j), int(confusion[i, j])) for i, j in np.argwhere(confusion)]
    return Scores(**accuracy(confusion)._asdict(), unscored=int((~known).sum()), confusion=cells)


def _predict(stage: Stage, this: layout.Run) -> np.ndarray:
    # Imported here, as only a held-out split needs the model.
    from pcam.model import load

    from ..training.inputs import read_images
    from ..training.processes import runtime_of

    read_method_plan(stage, this.method)
    model, images = load(this.model), read_images(stage, this.target, "held_out")
    loader = runtime_of(stage).loader(model.card.preprocessing)
    inference = model.method.to(loader.device).predict_domain(images, loader)
    return inference.logits.argmax(dim=1).numpy()
