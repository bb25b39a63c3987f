"""`pcam evaluate`."""

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pcam.data.images import read_bytes
from pcam.devices import pick_device
from pcam.errors import ImageError, UserError, quoted
from pcam.inputs.columns import Columns
from pcam.inputs.domain import valid_text
from pcam.inputs.entries import Entry
from pcam.inputs.find import check_columns, find_images
from pcam.inputs.spreadsheet_cells import plain_text
from pcam.judging.assessment import Assessment, LeftOut
from pcam.judging.scoring import UNLABELLED, score, true_numbers
from pcam.judging.wording import assessment_text, left_out_sentences
from pcam.model import Classifier, load
from pcam.progress import track
from pcam.settings import parse

from ..store.recommended import model_folder

log = logging.getLogger(__name__)


def run(
    model: Path,
    path: Path,
    as_json: bool,
    batch_size: int,
    device: str,
    label_column: list[str] | None = None,
    path_column: list[str] | None = None,
) -> None:
    columns = parse(Columns, {"label_column": label_column, "path_column": path_column})
    classifier = load(model_folder(model)).to(pick_device(device))
    check_columns([path], columns)
    listing = find_images(path, columns)
    for note in listing.notes:
        log.info("%s", note)
    entries = listing.entries
    labelled = [entry for entry in entries if entry.label is not None]
    if not labelled:
        raise UserError(
            f"{path} holds no labelled image. Give a folder of class folders, or a table whose "
            "column `label` is filled in. The page of `pcam suggest` saves one as a download."
        )
    labels = [plain_text(valid_text(entry.label) or "") for entry in labelled]
    # Before any image is left out, as which names join depends on all of them.
    truth, classes = true_numbers(labels, classifier.classes, {}), classifier.classes
    if (truth == UNLABELLED).all():
        raise UserError(
            f"No label in {path} is a class of the model's, so there is no accuracy. It has "
            f"{quoted(sorted(labels), 5)}, and the model has {quoted(sorted(classes), 5)}. Label "
            "images of those classes, by those names."
        )
    seen, hashes = classifier.card.seen_images, [_hash(entry.path) for entry in labelled]
    unseen = [row for row, sha256 in enumerate(hashes) if sha256 not in seen]
    read, probabilities = _predict(classifier, [labelled[row] for row in unseen], batch_size)
    rows = [unseen[place] for place in read]
    left_out = LeftOut(
        unlabelled=len(entries) - len(labelled),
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


def _hash(path: Path) -> str:
    try:
        return hashlib.sha256(read_bytes(path)).hexdigest()
    except ImageError:  # reported when it is decoded
        return ""


def _predict(
    classifier: Classifier, entries: Sequence[Entry], batch_size: int
) -> tuple[list[int], np.ndarray]:
    """The places of the readable images, and a row of probabilities for each of those."""
    places = {str(entry.path): place for place, entry in enumerate(entries)}
    probabilities = np.empty((len(entries), len(classifier.answers)), np.float32)
    read: list[int] = []

    def skip(error: ImageError) -> None:
        log.warning("Skipped %s: %s.", error.name, error.reason)

    for each in track(classifier.stream(places, batch_size, skip), "evaluating", len(places)):
        probabilities[len(read)] = list(each.probabilities.values())
        read.append(places[str(each.path)])
    return read, probabilities[: len(read)]
