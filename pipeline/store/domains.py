"""A domain's index. Its tables have one row for each image, in the same order."""

import os
from functools import cached_property
from pathlib import Path

from pcam.catalog.domain import SourceLabels, number_labels
from pcam.data.decoding import AS_STORED, Decoding

from . import layout
from .stage import Stage
from .tables import Column, Table


class Images(Table):
    FILE = "images.parquet"
    sha256 = Column()
    width = Column()
    height = Column()
    decoding = Column()
    """As JSON. It stands here so that whatever reads the images depends on it."""

    @cached_property
    def decodings(self) -> list[Decoding]:
        """Released workspaces lack the column."""
        if not self.has("decoding"):
            return [AS_STORED] * len(self.sha256)
        parsed = {text: Decoding.model_validate_json(text) for text in set(self.decoding)}
        return [parsed[text] for text in self.decoding]


class Labels(Table):
    FILE = "labels.parquet"
    label = Column()
    given = Column()
    """In a source: a target image from `target_labels`. Released workspaces lack it."""


class Files(Table):
    FILE = "files.parquet"
    path = Column()
    """Bytes, from the workspace."""
    name = Column()
    """As the user's folder or list has it."""


def image_files(stage: Stage, index: Path) -> tuple[list[str], list[str]]:
    """Paths and content hashes.

    The paths are no dependency: they hold the labels, and moving a file changes no result.
    """
    images = Images(index)
    stage.input(images.file)
    return [os.fsdecode(path) for path in Files(index).path], images.sha256.tolist()


def label_names(stage: Stage, index: Path) -> list[str | None]:
    labels = Labels(index)
    stage.input(labels.file)
    return labels.label.tolist()


def given_images(stage: Stage, source: str) -> set[str]:
    """The hashes of the target images that have joined a source."""
    labels, images = Labels(layout.index(source)), Images(layout.index(source))
    stage.input(labels.file)
    return set(images.sha256[labels.given]) if labels.has("given") else set()


def source_labels(stage: Stage, source: str) -> SourceLabels:
    return number_labels(label_names(stage, layout.index(source)))
