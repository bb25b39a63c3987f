"""The source images whose labels look wrong, as questions for the page."""

from contextlib import chdir
from pathlib import Path

from pcam.data.decoding import Decoding
from pcam.data.image_table import ImageTable
from pcam.errors import UserError
from pcam.labelling.wrong_labels import WrongLabels
from pcam.model import load
from pcam.monitoring.auditing import audit_images
from pcam.steps.audit import audit_task

from ..store import layout
from ..store.plans import LabellingPlan
from ..store.results import is_finished
from ..store.stage import Stage
from ..store.task_features import read_task
from .questions import (
    EXAMPLES,
    UNLISTABLE,
    Question,
    Questions,
    absolute,
    not_finished,
    runs_of_task,
)


def choose_suspects(folder: Path, source: str | None) -> Questions:
    """`source` is a name for a workspace, and a path for a model folder."""
    if (folder / layout.MODEL_CARD).exists():
        if source is None:
            raise UserError(f"{folder} is a model folder. Name its labelled images with --source.")
        return _questions(folder, *audit_images(load(folder), Path(source)))
    runs = runs_of_task(folder, "source", source)
    with chdir(folder):
        if not all(map(is_finished, runs)):
            raise not_finished(folder)
        try:
            task = read_task(Stage(), runs[0], LabellingPlan.read(layout.LABELLING_PLAN))
            if len(task.extracted.source.features) != len(task.table.labelled):
                raise not_finished(folder)
            return _questions(runs[0].model, task.table, audit_task(task))
        except (FileNotFoundError, IndexError):
            raise not_finished(folder) from None


def _questions(model: Path, table: ImageTable, wrong: WrongLabels) -> Questions:
    images, labels, doubted = table.labelled, table.known_labels.tolist(), set(wrong.rows.tolist())
    assert images.hashes is not None
    examples: dict[str, list[tuple[Path, Decoding]]] = {name: [] for name in table.classes}
    for row, label in enumerate(labels):
        if row not in doubted and len(shown := examples[table.classes[label]]) < EXAMPLES:
            shown.append((absolute(images.paths[row]), images.decodings[row]))
    questions = [
        Question(
            absolute(images.paths[row]),
            images.hashes[row],
            table.classes[scores.argmax()],
            scores,
            table.classes[labels[row]],
        )
        for row, scores in zip(wrong.rows.tolist(), wrong.scores.numpy(), strict=True)
        if not UNLISTABLE.search(str(images.paths[row]))
    ]
    return Questions(model, examples, questions, images.decodings[0])
