"""`pcam evaluate`."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcam.errors import UserError, quoted
from pcam.inputs.columns import Columns
from pcam.judging.assessment import Assessment, LeftOut
from pcam.judging.scoring import UNLABELLED, score, true_numbers
from pcam.judging.wording import assessment_text, left_out_sentences
from pcam.model import Classifier
from pcam.monitoring.labelled import predict_readable, read_labelled
from pcam.settings import parse

from .loading import load_on


def run(
    model: Path,
    path: Path,
    as_json: bool,
    batch_size: int,
    device: str,
    precision: str | None = None,
    label_column: list[str] | None = None,
    path_column: list[str] | None = None,
) -> None:
    columns = parse(Columns, {"label_column": label_column, "path_column": path_column})
    classifier = load_on(device, model, precision)
    paths, labels, hashes, unlabelled = read_labelled(path, columns)
    # Before any image is left out, as which names join depends on all of them.
    truth, classes = true_numbers(labels, classifier.classes, {}), classifier.classes
    if (truth == UNLABELLED).all():
        raise UserError(
            f"No label in {path} is a class of the model's, so there is no accuracy. It has "
            f"{quoted(sorted(labels), 5)}, and the model has {quoted(sorted(classes), 5)}. Label "
            "images of those classes, by those names."
        )
    seen = classifier.card.seen_images
    unseen = [row for row, sha256 in enumerate(hashes) if sha256 not in seen]
    read, probabilities = _predict(classifier, [paths[row] for row in unseen], batch_size)
    rows = [unseen[place] for place in read]
    left_out = LeftOut(
        unlabelled=unlabelled,
        trained_on=sum(map(seen.is_given, hashes)),
        source_copies=sum(map(seen.is_source, hashes)),
        unreadable=len(unseen) - len(rows),
    )
    scores = score(truth[rows], probabilities, len(classes))
    if scores is None:
        raise UserError(
            f"{path} has no image of the model's classes left to score. "
            f"{' '.join(left_out_sentences(left_out))} Label other images, such as those that "
            "`pcam suggest DIR --random` picks."
        )
    scored = [labels[row] for row in rows]
    found = Assessment.of(scores, scored, truth[rows], probabilities, classes, left_out)
    print(json.dumps(found.model_dump(), indent=2) if as_json else assessment_text(found))


def _predict(
    classifier: Classifier, paths: Sequence[Path], batch_size: int
) -> tuple[list[int], np.ndarray]:
    """The places of the readable images, and a row of probabilities for each of those."""
    probabilities = np.empty((len(paths), len(classifier.answers)), np.float32)
    read: list[int] = []
    for place, each in predict_readable(classifier, paths, batch_size):
        probabilities[len(read)] = list(each.probabilities.values())
        read.append(place)
    return read, probabilities[: len(read)]
