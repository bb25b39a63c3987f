"""A model's answers on labelled images."""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pcam.data.given import PathLike
from pcam.data.images import read_bytes
from pcam.errors import ImageError, UserError
from pcam.inputs.columns import Columns
from pcam.inputs.domain import valid_text
from pcam.inputs.find import check_columns, find_images
from pcam.inputs.spreadsheet_cells import plain_text
from pcam.model import Classifier, Prediction, load
from pcam.progress import track

log = logging.getLogger(__name__)


class LabelledImages(NamedTuple):
    paths: list[Path]
    labels: list[str]
    hashes: list[str]
    unlabelled: int
    """The number of others."""


def loaded(model: Classifier | PathLike) -> Classifier:
    return model if isinstance(model, Classifier) else load(model)


def read_labelled(path: PathLike, columns: Columns) -> LabelledImages:
    check_columns([Path(path)], columns)
    listing = find_images(path, columns)
    for note in listing.notes:
        log.info("%s", note)
    labelled = [entry for entry in listing.entries if entry.label is not None]
    if not labelled:
        raise UserError(
            f"{path} holds no labelled image. Give a folder of class folders, or a table whose "
            "column `label` is filled in. The page of `pcam suggest` saves one as a download."
        )
    return LabelledImages(
        [entry.path for entry in labelled],
        [plain_text(valid_text(entry.label) or "") for entry in labelled],
        [_hash(entry.path) for entry in labelled],
        len(listing.entries) - len(labelled),
    )


def predict_readable(
    model: Classifier, paths: Sequence[PathLike], batch_size: int = 32
) -> Iterator[tuple[int, Prediction]]:
    """Each with its place in `paths`."""
    places = {str(path): place for place, path in enumerate(paths)}
    for each in track(model.stream(places, batch_size, warn_of), "evaluating", len(places)):
        yield places[str(each.path)], each


def answers_of(
    model: Classifier, paths: Mapping[str, PathLike], batch_size: int = 32
) -> dict[str, int]:
    """The number of each answer. Both mappings go by the images' hashes."""
    hashes, numbers = [*paths], {name: number for number, name in enumerate(model.answers)}
    found = predict_readable(model, [*paths.values()], batch_size)
    return {hashes[place]: numbers[each.label] for place, each in found}


def warn_of(error: ImageError) -> None:
    log.warning("Skipped %s: %s.", error.name, error.reason)


def _hash(path: Path) -> str:
    try:
        return hashlib.sha256(read_bytes(path)).hexdigest()
    except ImageError:  # reported when it is decoded
        return ""
