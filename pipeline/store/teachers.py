"""The teachers that the methods need, and their features of a domain."""

from pathlib import Path

import numpy as np

from pcam.encoders.settings import EncoderCard

from . import layout
from .record import Record
from .tables import read_table, write_table


class TeachersPlan(Record):
    """Empty when no method needs a teacher, so that nothing is downloaded."""

    encoders: list[str]
    patches: str | None = None
    """Only where target labels are given."""


class PinnedTeachers(Record):
    cards: list[EncoderCard]


def teachers_libraries() -> list[str]:
    """What a stage with teachers goes on to import, which takes seconds."""
    if not TeachersPlan.read(layout.TEACHERS_PLAN).encoders:
        return []
    automatic = ("modeling", "image_processing", "tokenization")
    return [
        "transformers.modeling_utils",
        *(f"transformers.models.auto.{n}_auto" for n in automatic),
    ]


def write_features(folder: Path, teachers: PinnedTeachers, features: list[np.ndarray]) -> None:
    """A column for each teacher, and a row for each image of the domain's index."""
    teachers.write(folder / "teachers.json")
    if features:
        write_table(
            folder / "features.parquet",
            dict(zip(map(str, range(len(features))), features, strict=True)),
        )


def read_features(folder: Path) -> tuple[PinnedTeachers, list[np.ndarray]]:
    columns = read_table(folder / "features.parquet")
    return PinnedTeachers.read(folder / "teachers.json"), list(columns.values())


def read_unit_features(folder: Path) -> list[np.ndarray]:
    """Without the patches."""
    teachers, features = read_features(folder)
    return [each for card, each in zip(teachers.cards, features, strict=True) if not card.patches]
