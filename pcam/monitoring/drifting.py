"""`pcam.drift`."""

import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from pcam.data.given import GivenImage, PathLike, each_image
from pcam.errors import UserError
from pcam.familiar.drift import LEAST_IMAGES, Drift, DriftWatch
from pcam.inputs.columns import USUAL_COLUMNS, Columns
from pcam.inputs.find import check_columns, find_images
from pcam.model import Classifier
from pcam.monitoring.labelled import loaded, warn_of
from pcam.progress import track


def drift(
    model: Classifier | PathLike,
    images: PathLike | Iterable[GivenImage],
    *,
    columns: Columns = USUAL_COLUMNS,
    batch_size: int = 32,
) -> Drift:
    """Whether `images` differ from those that a model, or a model folder, was adapted to.

    They are a folder, a list file or a table, or whatever `predict` takes.
    """
    model = loaded(model)
    if model.card.target is None:
        raise UserError(
            "This model has no summary of its target, as an earlier pcam made it, or as the target "
            f"had fewer than {LEAST_IMAGES} different images. Train it again."
        )
    if isinstance(images, str | os.PathLike):
        check_columns([Path(images)], columns)
        images = [entry.path for entry in find_images(images, columns, labelled=False).entries]
    watch = DriftWatch(model.card.target, model.classes)
    deque(track(model.stream(each_image(images), batch_size, warn_of, watch), "testing"), maxlen=0)
    if watch.images < LEAST_IMAGES:
        raise UserError(
            f"{watch.images} readable images cannot show drift. Give {LEAST_IMAGES} or more."
        )
    return watch.result()
