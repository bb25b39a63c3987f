"""Decodes and hashes a domain's images.

Rows are in the order of their hashes, so that neither a file's name nor its folder, which hold
its label, can reach training.
"""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from pcam.catalog import Entry, inspect_images, summarise
from pcam.errors import UserError
from pcam.formats import write_json
from pcam.progress import Progress

from ..common import layout
from ..common.stage import Stage
from ..common.tables import write_table
from ..listing import list_domain

log = logging.getLogger(__name__)


def run(stage: Stage, section: str, name: str) -> None:
    given = stage.input(Path(stage.param(f"{section}.{name}")))
    listing, label_problem = list_domain(given)
    with Progress(f"indexing {name}", len(listing.entries)) as progress:
        try:
            inventory = inspect_images(
                listing,
                max_unreadable=stage.param("data.max_unreadable"),
                progress=progress.advance,
            )
        except UserError as error:
            raise UserError(f"{given}: {error}") from None
    for skipped in inventory.skipped[:20]:
        log.warning("%s: skipped %s (%s).", name, skipped.path, skipped.reason)
    log.info("%s: %d images, %d skipped.", name, len(inventory.images), len(inventory.skipped))

    images = sorted(inventory.images, key=lambda image: (image.sha256, image.entry.name))
    entries, folder = [image.entry for image in images], layout.index(name, section)
    columns = ("sha256", "width", "height")
    write_table(folder / "images.parquet", {c: [getattr(i, c) for i in images] for c in columns})
    write_table(folder / "labels.parquet", {"label": [_text(entry.label) for entry in entries]})
    paths = [os.fsencode(path) for path in _lasting_paths(given, entries)]
    write_table(folder / "files.parquet", {"path": paths, "name": [_text(e.name) for e in entries]})
    write_json(folder / "summary.json", summarise(inventory) | {"label_problem": label_problem})


def _lasting_paths(given: Path, entries: list[Entry]) -> Iterator[Path]:
    """Relative where the file would move with the workspace, and absolute where it would not."""
    workspace, is_folder = Path.cwd(), given.is_dir()
    for entry in entries:
        if is_folder:
            yield given / entry.name
        elif entry.path.is_relative_to(workspace):
            yield entry.path.relative_to(workspace)
        elif given.is_absolute() or Path(entry.name).is_absolute():
            yield entry.path
        else:
            yield given.parent / os.path.relpath(entry.path, given.parent.resolve())


def _text(name: str | None) -> str | None:
    """File names need not be valid UTF-8, and Parquet's text must."""
    return name and os.fsencode(name).decode("utf-8", "backslashreplace")
