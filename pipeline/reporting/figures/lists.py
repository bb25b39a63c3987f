"""The full lists of a model's foreign and doubtful images, of which galleries show a few."""

from pathlib import Path

import numpy as np

from pcam.inputs.spreadsheet_cells import path_cell, text_cell

from ..tables import write_csv
from .outputs import RunOutputs

_DOUBTFUL_BELOW = 0.8


def write_lists(folder: Path, outputs: RunOutputs) -> None:
    """The least confident come first. An empty list is not written."""
    task, confidence = outputs.task, outputs.probabilities.max(axis=1)
    order = np.argsort(confidence, kind="stable")
    for name, marked in {
        "foreign": outputs.foreign,
        "doubtful": confidence < _DOUBTFUL_BELOW,
    }.items():
        rows = [
            (
                path_cell(task.name("target", row)),
                text_cell(task.answer_names[outputs.predicted[row]]),
                f"{confidence[row]:.3f}",
            )
            for row in order[marked[order]]
        ]
        if rows:
            write_csv(folder / f"{name}.csv", ("path", "guess", "confidence"), rows)
