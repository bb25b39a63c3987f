"""Decoding every listed image once, so that a bad file shows before training."""

import hashlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from pcam.catalog.cautions import Appearance, cautions
from pcam.catalog.entries import Entry, Listing, Skipped
from pcam.catalog.messages import bullets
from pcam.catalog.white_level import find_white_level
from pcam.cores import usable_cores
from pcam.data.decoding import AS_STORED, Decoding
from pcam.data.images import FORMAT_NAMES, ImageError, decode, deep_range, read_bytes, upright_size
from pcam.errors import UserError

_MAX_THREADS = 4  # each may hold an image of the largest size
_FILES_A_TASK = 64


@dataclass(frozen=True, slots=True)
class ImageRecord:
    entry: Entry
    sha256: str
    width: int  # upright
    height: int
    appearance: Appearance | None = None


@dataclass(frozen=True)
class Inventory:
    images: list[ImageRecord]
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    decoding: Decoding = AS_STORED
    """With the white level of these images."""


def inspect_images(
    listing: Listing,
    decoding: Decoding = AS_STORED,
    *,
    max_unreadable: float = 0.05,
    progress: Callable[[int], None] | None = None,
) -> Inventory:
    """Hash and decode each image, and skip unreadable ones up to the share `max_unreadable`.

    `progress` is given the number of files done since its last call, as `tqdm.update` is.
    """
    total = len(listing.entries)
    if not total:
        raise UserError(
            f"No images found. Give a folder, list file or table of {FORMAT_NAMES} files."
            + (f" Skipped:\n{_named(listing.skipped)}" if listing.skipped else "")
        )
    results: list[ImageRecord | Skipped] = []
    for batch in _inspect_in_threads(listing.entries, decoding):
        results += batch
        if progress:
            progress(len(batch))
    unreadable = [result for result in results if isinstance(result, Skipped)]
    if len(unreadable) / total > max_unreadable:
        raise UserError(
            f"{len(unreadable):,} of {total:,} images ({len(unreadable) / total:.1%}) cannot be "
            f"read, and at most {100 * max_unreadable:g}% may be skipped:\n{_named(unreadable)}\n"
            "Replace or remove them. `pcam check PATH --json` lists them all."
        )
    images = [result for result in results if isinstance(result, ImageRecord)]
    unusual = [image.appearance for image in images if image.appearance]
    ranges = {each.name: each.deep for each in unusual if each.deep}
    white, notes = find_white_level(ranges, decoding.white_level), listing.notes
    if white != decoding.white_level:
        notes = [*notes, f"White is {white:g} in its {len(ranges):,} images of more than 8 bits."]
    skipped, found = listing.skipped + unreadable, decoding.with_white(white)
    return Inventory(images, skipped, notes, cautions(unusual, white), found)


def _inspect_in_threads(
    entries: Sequence[Entry], decoding: Decoding
) -> Iterator[list[ImageRecord | Skipped]]:
    batches = (entries[at : at + _FILES_A_TASK] for at in range(0, len(entries), _FILES_A_TASK))
    threads = min(_MAX_THREADS, usable_cores())
    # The decoder's own warning filters are not thread-safe; this puts the caller's back.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(lambda batch: [_inspect(entry, decoding) for entry in batch], batches)


def _inspect(entry: Entry, decoding: Decoding) -> ImageRecord | Skipped:
    try:
        data = read_bytes(entry.path)
        deep = deep_range(data, entry.name, decoding)
        # Any level does here, as the pixels are not kept.
        decoded = decode(data, entry.name, decoding.with_white(65535) if deep else decoding, 1)
        width, height = upright_size(data, entry.name)
    except ImageError as error:
        return Skipped(entry.name, error.reason)
    unusual = deep, decoded.unused_pages, decoded.see_through
    appearance = Appearance(entry.name, *unusual) if any(unusual) else None
    return ImageRecord(entry, hashlib.sha256(data).hexdigest(), width, height, appearance)


def _named(skipped: Sequence[Skipped]) -> str:
    return bullets([f"{item.path}: {item.reason}" for item in skipped])
