"""Listing a domain whose role is not known."""

from pathlib import Path

from pcam.catalog import Listing, find_images
from pcam.errors import UserError


def list_domain(path: Path) -> tuple[Listing, str | None]:
    """Folders whose nesting gives no classes still serve as a target. The text says why not."""
    try:
        return find_images(path), None
    except UserError as error:
        if not path.is_dir():
            raise
        return find_images(path, labelled=False), str(error)
