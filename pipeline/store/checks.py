"""What is known of the inputs before any training."""

from pathlib import Path
from typing import cast

from pcam.catalog.summary import Summary
from pcam.formats import read_json, write_json

from .record import Record

_SUMMARY = "summary.json"


class Notes(Record):
    notes: list[str]


class BackboneDepth(Record):
    """The part of a `BackboneCard` that can be read without torch."""

    blocks: int


def write_summary(index: Path, summary: Summary) -> None:
    write_json(index / _SUMMARY, summary)


def read_summary(index: Path) -> Summary:
    return cast(Summary, read_json(index / _SUMMARY))
