"""Reading a domain's index. Its tables have one row for each image, in the same order."""

import os
from pathlib import Path

import numpy as np

from . import layout
from .stage import Stage
from .tables import read_table


def image_files(stage: Stage, index: Path) -> tuple[list[str], list[str]]:
    """Paths and content hashes.

    The paths are no dependency: they hold the labels, and moving a file changes no result.
    """
    hashes = read_table(stage.input(index / "images.parquet"), "sha256")["sha256"]
    paths = read_table(index / "files.parquet", "path")["path"]
    return [os.fsdecode(path) for path in paths], hashes.tolist()


def label_names(stage: Stage, index: Path) -> list[str | None]:
    return read_table(stage.input(index / "labels.parquet"))["label"].tolist()


def source_labels(stage: Stage, source: str) -> tuple[list[str], np.ndarray, list[int]]:
    """The sorted classes, and the class number and row of each labelled image."""
    names = label_names(stage, layout.index(source))
    classes = sorted({name for name in names if name is not None})
    numbers = {name: number for number, name in enumerate(classes)}
    labelled = {row: numbers[name] for row, name in enumerate(names) if name is not None}
    return classes, np.array(list(labelled.values()), dtype=np.int64), list(labelled)
