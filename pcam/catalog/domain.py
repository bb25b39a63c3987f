"""A domain's images and labels, in the order in which training sees them."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from pcam.catalog.columns import USUAL_COLUMNS, Columns
from pcam.catalog.entries import Listing, UnclearLabels
from pcam.catalog.find import find_all, find_images
from pcam.catalog.inventory import ImageRecord, inspect_images
from pcam.catalog.summary import Summary, summarise
from pcam.data.decoding import AS_STORED, Decoding
from pcam.errors import UserError
from pcam.progress import Progress

log = logging.getLogger(__name__)


class Domain(NamedTuple):
    images: list[ImageRecord]
    """By their hashes, so that no file's name or folder, which hold its label, reaches training."""
    summary: Summary
    decoding: Decoding
    given: Mapping[str, Decoding] = MappingProxyType({})
    """The target images that have joined a source with their labels, by their hashes. They keep
    the target's white level."""

    @property
    def decodings(self) -> list[Decoding]:
        return [self.given.get(image.sha256, self.decoding) for image in self.images]

    @property
    def labels(self) -> list[str | None]:
        return [valid_text(image.entry.label) for image in self.images]


class SourceLabels(NamedTuple):
    classes: list[str]
    numbers: list[int]
    """The class of each labelled image."""
    rows: list[int]
    """The place of each labelled image in its domain."""


def list_domain(path: Path, columns: Columns) -> tuple[Listing, UserError | None]:
    """Images whose classes cannot be told still serve as a target. The error says why not."""
    try:
        return find_images(path, columns), None
    except UserError as error:
        if not (path.is_dir() or isinstance(error, UnclearLabels)):
            raise
        return find_images(path, columns, labelled=False), error


def index_domain(
    paths: Sequence[Path],
    name: str,
    max_unreadable: float,
    columns: Columns = USUAL_COLUMNS,
    decoding: Decoding = AS_STORED,
) -> Domain:
    """Several paths must each have labels."""
    listing, problem = (
        list_domain(paths[0], columns) if len(paths) == 1 else (find_all(paths, columns), None)
    )
    with Progress(f"indexing {name}", len(listing.entries)) as progress:
        try:
            found = inspect_images(
                listing, decoding, max_unreadable=max_unreadable, progress=progress.advance
            )
        except UserError as error:
            raise UserError(f"{', '.join(map(str, paths))}: {error}") from None
    for skipped in found.skipped[:20]:
        log.warning("%s: skipped %s (%s).", name, skipped.path, skipped.reason)
    log.info("%s: %d images, %d skipped.", name, len(found.images), len(found.skipped))
    images = sorted(found.images, key=lambda image: (image.sha256, image.entry.name))
    return Domain(images, summarise(found, str(problem) if problem else None), found.decoding)


def remarks_on(name: str, summary: Summary) -> list[str]:
    """What the user should know of how a domain was read."""
    return [f"{name}: {each}" for each in (*summary.get("notes", ()), *summary.get("warnings", ()))]


def check_source(name: str, summary: Summary) -> list[str]:
    """Refuses a domain that cannot be a source, and returns what to beware of in one that can."""
    if summary["label_problem"]:
        raise UserError(summary["label_problem"])
    if len(summary["classes"]) < 2:
        raise UserError(
            f"The source '{name}' needs labelled images of two classes or more, and has "
            f"{len(summary['classes'])}. Give a folder of class folders, or a list with labels."
            + "".join(f" {note}" for note in summary.get("notes", ()))
        )
    notes = []
    if unlabelled := summary["unlabelled"]:
        notes.append(f"{unlabelled} images of {name} have no label, and are not trained on.")
    if conflicts := len(summary["conflicts"]):
        notes.append(
            f"{conflicts} images of {name} have copies under other labels. `pcam check` lists them."
        )
    return notes


def number_labels(names: Sequence[str | None]) -> SourceLabels:
    classes = sorted({name for name in names if name is not None})
    numbers = {name: number for number, name in enumerate(classes)}
    labelled = {row: numbers[name] for row, name in enumerate(names) if name is not None}
    return SourceLabels(classes, list(labelled.values()), list(labelled))


def valid_text(name: str | None) -> str | None:
    """File names need not be valid UTF-8, and stored text must."""
    return name and os.fsencode(name).decode("utf-8", "backslashreplace")
