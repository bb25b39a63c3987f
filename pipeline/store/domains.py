"""A domain's index. Its tables have one row for each image, in the same order."""

import os
from functools import cached_property
from pathlib import Path
from typing import cast

from pcam.data.decoding import Decoding
from pcam.files import read_json, write_json
from pcam.inputs.inventory import Summary

from .record import Record
from .stage import Stage
from .tables import Column, Table

_SUMMARY = "summary.json"


class Images(Table):
    FILE = "images.parquet"
    sha256 = Column()
    width = Column()
    height = Column()
    decoding = Column()
    """As JSON. It stands here so that whatever reads the images depends on it."""

    @cached_property
    def decodings(self) -> list[Decoding]:
        parsed = {text: Decoding.model_validate_json(text) for text in set(self.decoding)}
        return [parsed[text] for text in self.decoding]


class Labels(Table):
    FILE = "labels.parquet"
    label = Column()
    given = Column()
    """In a source: a target image from `target_labels`."""


class Files(Table):
    FILE = "files.parquet"
    path = Column()
    """Bytes, from the workspace."""
    name = Column()
    """As the user's folder or list has it."""

    @cached_property
    def paths(self) -> list[str]:
        return [os.fsdecode(path) for path in self.path]


def label_names(stage: Stage, index: Path) -> list[str | None]:
    labels = Labels(index)
    stage.input(labels.file)
    return labels.label.tolist()


def given_images(index: Path) -> set[str]:
    """The hashes of the target images that a source's index lists."""
    return set(Images(index).sha256[Labels(index).given])


class Notes(Record):
    """What `preflight` warns of."""

    notes: list[str]


class BackboneDepth(Record):
    """The part of a `BackboneCard` that can be read without torch."""

    blocks: int


def write_summary(index: Path, summary: Summary) -> None:
    write_json(index / _SUMMARY, summary)


def read_summary(index: Path) -> Summary:
    return cast(Summary, read_json(index / _SUMMARY))
