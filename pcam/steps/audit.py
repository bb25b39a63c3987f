"""The source's labels that look wrong, in the best features that a task has."""

from pcam.labelling.wrong_labels import WrongLabels, wrong_labels
from pcam.steps.extract import TaskFeatures


def audit_task(task: TaskFeatures) -> WrongLabels:
    """Its rows are those of the table's labelled images. Given labels are not the source's."""
    if teachers := task.teachers:
        views = [
            each
            for each, card in zip(teachers.source, teachers.cards, strict=True)
            if not card.patches
        ]
    else:
        views = [task.extracted.source.reference, task.extracted.source.features]
    rows = task.table.source_rows
    return wrong_labels([each[rows] for each in views], task.table.known_labels[rows])
