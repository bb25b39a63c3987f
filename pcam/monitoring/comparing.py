"""`pcam.compare`."""

from pcam.data.given import PathLike
from pcam.errors import UserError, quoted
from pcam.inputs.columns import USUAL_COLUMNS, Columns
from pcam.judging.comparison import Answered, Comparison, compare_answers
from pcam.model import Classifier
from pcam.monitoring.labelled import answers_of, loaded, read_labelled


def compare(
    old: Classifier | PathLike,
    new: Classifier | PathLike,
    images: PathLike,
    *,
    columns: Columns = USUAL_COLUMNS,
    batch_size: int = 32,
) -> Comparison:
    """A paired test of two models, or model folders, on a folder or list of labelled `images`."""
    models, labelled = (loaded(old), loaded(new)), read_labelled(images, columns)
    seen = [model.card.seen_images for model in models]
    both = zip(labelled.hashes, labelled.paths, strict=True)
    unseen = {sha256: path for sha256, path in both if not any(sha256 in each for each in seen)}
    before, after = (
        Answered(model.classes, own, answers_of(model, unseen, batch_size))
        for model, own in zip(models, seen, strict=True)
    )
    labels = dict(zip(labelled.hashes, labelled.labels, strict=True))
    if found := compare_answers(before, after, labels):
        return found
    raise UserError(
        f"{images} has no readable image of the models' classes whose label neither was trained "
        f"on. It has {quoted(sorted(labelled.labels), 5)}, and the new model has "
        f"{quoted(sorted(after.classes), 5)}. Label other images, by those names."
    )
