"""A domain's images and labels, in the order in which training sees them."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from pcam.data.decoding import AS_STORED, Decoding
from pcam.errors import UserError
from pcam.inputs.columns import USUAL_COLUMNS, Columns
from pcam.inputs.entries import Listing, UnclearLabels
from pcam.inputs.find import find_all, find_images
from pcam.inputs.inventory import ImageRecord, Summary, inspect_images, summarise
from pcam.progress import Progress
from pcam.settings import Fraction

log = logging.getLogger(__name__)


class DataSettings(Columns, Decoding):
    max_unreadable: Fraction
    class_mapping: dict[str, str]
    labelled_at_random: bool = False
    """Where only some of a target's images have labels, those were drawn at random."""

    @property
    def columns(self) -> Columns:
        return Columns(label_column=self.label_column, path_column=self.path_column)

    @property
    def decoding(self) -> Decoding:
        return Decoding(white_level=self.white_level, bands=self.bands)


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


def valid_text(name: str | None) -> str | None:
    """File names need not be valid UTF-8, and stored text must."""
    return name and os.fsencode(name).decode("utf-8", "backslashreplace")


def domain_names(sources: Sequence[Path], target: Path) -> tuple[str, str]:
    """What the source and the target are called in settings, paths and messages."""
    ours, theirs = zip(*(_differing_parts(each, target) for each in sources), strict=True)
    return "_and_".join(ours)[:100], theirs[0]


def _differing_parts(source: Path, target: Path) -> list[str]:
    """The first parts of the two paths that differ, from the end: `a/images` is `a`."""
    ends = []
    for path in map(absolute_path, (source, target)):
        parts = (path if path.is_dir() else path.with_suffix("")).parts
        ends.append([re.sub(r"[^\w-]+", "_", part).strip("_-")[:60] for part in reversed(parts)])
    for names in zip(*ends, strict=False):
        if all(names) and names[0].casefold() != names[1].casefold():
            return list(names)
    return ["source", "target"]


def absolute_path(path: Path) -> Path:
    """Links are kept, unless `..` makes their meaning depend on where they lead."""
    path = path.expanduser().absolute()
    return path.resolve() if os.pardir in path.parts else path
