"""What the stage `label` writes for a task and a seed. Its tables have `PseudoLabels`' fields."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from pcam.labelling.pseudo_labels import Labelling, PseudoLabels
from pcam.steps.course import Course

from . import layout
from .migrations import LABELS_OF_A_RUN, pseudo_labels_of_a_run
from .record import Record
from .tables import read_table, write_table


class _StoredCourse(Record):
    course: Course


def write_labels(path: Path, labels: PseudoLabels) -> None:
    write_table(path, labels._asdict())


def read_labels(path: Path) -> PseudoLabels:
    columns = read_table(path)
    columns = pseudo_labels_of_a_run(columns) if path.name == LABELS_OF_A_RUN else columns
    return PseudoLabels(**{name: torch.from_numpy(each) for name, each in columns.items()})


def write_labelling(folder: Path, fused: Labelling, own: Mapping[str, PseudoLabels]) -> None:
    write_labels(folder / layout.LABELS, fused.labels)
    save_file(
        {k: v.contiguous() for k, v in fused.weights.items()}, folder / layout.LABELLERS_WEIGHTS
    )
    for name, labels in own.items():
        write_labels(folder / layout.labels_by(name), labels)


def read_labelling(labels: Path, weights: Path | None = None) -> Labelling:
    return Labelling(read_labels(labels), load_file(weights) if weights else {})


def write_course(folder: Path, course: Course) -> None:
    _StoredCourse(course=course).write(folder / layout.COURSE)


def read_course(folder: Path) -> Course:
    """The plain one, for labels that were stored without any."""
    file = folder / layout.COURSE
    return _StoredCourse.read(file).course if file.exists() else Course()


def teachers_labels(runs: Sequence[layout.Run]) -> PseudoLabels | None:
    """Of one task and seed. None where the source model was the only labeller."""
    folder = runs[0].labels
    files = [folder / layout.LABELS] if (folder / layout.labels_by("teachers")).exists() else []
    files += [] if folder.exists() else [run.record / LABELS_OF_A_RUN for run in runs]
    return next((read_labels(file) for file in files if file.exists()), None)


def labels_in_crops(run: layout.Run) -> PseudoLabels | None:
    return (
        read_labels(run.record / layout.LABELS) if (run.record / layout.LABELS).exists() else None
    )
