"""`pcam.audit`."""

from pathlib import Path
from typing import NamedTuple

from pcam.data.given import PathLike
from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.data.loading import Loader
from pcam.errors import UserError
from pcam.inputs.columns import USUAL_COLUMNS, Columns
from pcam.inputs.domain import index_domain
from pcam.labelling.wrong_labels import WrongLabels, wrong_labels
from pcam.model import Classifier
from pcam.monitoring.labelled import loaded


class Suspect(NamedTuple):
    path: str
    label: str
    guess: str


def audit(
    model: Classifier | PathLike, source: PathLike, *, columns: Columns = USUAL_COLUMNS
) -> list[Suspect]:
    """The images of `source` whose labels look wrong in the model's features, likeliest first."""
    table, (rows, scores) = audit_images(loaded(model), Path(source), columns)
    found = zip(rows.tolist(), table.labels[rows], scores.argmax(dim=1), strict=True)
    names, paths = table.classes, table.images.paths
    return [Suspect(str(paths[row]), names[label], names[guess]) for row, label, guess in found]


def audit_images(
    model: Classifier, source: Path, columns: Columns = USUAL_COLUMNS
) -> tuple[ImageTable, WrongLabels]:
    domain = index_domain([source], source.name, 1.0, columns)
    if len({*domain.labels} - {None}) < 2:
        raise UserError(
            f"{source} has labelled images of fewer than two classes. Give a folder of class "
            "folders, or a table with a column `label`."
        )
    paths, hashes = zip(*((each.entry.path, each.sha256) for each in domain.images), strict=True)
    table = ImageTable.of(ImageSet(paths, hashes, domain.decodings), domain.labels)
    loader = model.method.as_shipped(Loader(model.card.preprocessing, model.mean.device))
    with model.evaluating():
        features = model.method.predict_domain(table.labelled, loader).features
    return table, wrong_labels([features], table.known_labels)
