"""What a search for images returns."""

from dataclasses import dataclass, field
from pathlib import Path

from pcam.errors import UserError


class UnclearLabels(UserError):
    """The images can be found, but not their classes. They still serve as an unlabelled target."""


class ConflictingLabels(UnclearLabels):
    """The columns of labels are clear, but a row does not give its image one class."""


@dataclass(frozen=True, slots=True)
class Entry:
    path: Path  # absolute
    name: str  # with forward slashes: relative to the folder, or as the list has it
    label: str | None = None


@dataclass(frozen=True, slots=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What was taken for granted, in sentences for the user."""
    header: list[str] = field(default_factory=list)
    """The columns of the tables that were read."""


@dataclass(frozen=True, slots=True)
class Row:
    """A line of a list or table, before its file is looked for."""

    line: int
    name: str
    label: str | None
    maybe_title: bool = False  # then a file that does not exist is no mistake
    typed: bool = False  # for `pcam suggest`: a number is then a class's name, and no folder's code
