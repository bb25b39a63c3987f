"""Decoding every listed image once, so that a bad file shows before training, and the summary."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

from pcam.cores import usable_cores
from pcam.data.decoding import AS_STORED, Decoding
from pcam.data.images import FORMAT_NAMES, decode, deep_range, read_bytes, upright_size
from pcam.errors import ImageError, UserError, bullets, some
from pcam.inputs.appearance import Appearance, cautions, find_white_level
from pcam.inputs.entries import Entry, Listing, Skipped

_MAX_THREADS = 4  # each may hold an image of the largest size
_FILES_A_TASK = 64
_CLASSES_SHOWN = 70
_COPIES_SHOWN = 5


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


def refuse_if_empty(listing: Listing) -> None:
    if not listing.entries:
        raise UserError(
            f"No images found. Give a folder, list file or table of {FORMAT_NAMES} files."
            + (f" Skipped:\n{_named(listing.skipped)}" if listing.skipped else "")
        )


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
    refuse_if_empty(listing)
    total = len(listing.entries)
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
    with ThreadPoolExecutor(threads) as pool:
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


class Summary(TypedDict):
    """Counts, imbalance and identical files, as `pcam check --json` prints them."""

    images: int
    classes: dict[str, int]
    skipped: list[dict[str, str]]
    unlabelled: int
    imbalance: float | None
    duplicates: list[list[str]]
    conflicts: list[list[str]]
    label_problem: str | None
    notes: NotRequired[list[str]]
    """How the labels were found, where that took a judgement."""
    warnings: NotRequired[list[str]]
    """About images that probably need a setting."""


def summarise(inventory: Inventory, label_problem: str | None = None) -> Summary:
    entries = [image.entry for image in inventory.images]
    counts = Counter(entry.label for entry in entries if entry.label is not None)
    by_content: dict[str, list[Entry]] = defaultdict(list)
    for image in inventory.images:
        by_content[image.sha256].append(image.entry)
    copies = [group for group in by_content.values() if len(group) > 1]
    conflicts = [group for group in copies if len({entry.label for entry in group} - {None}) > 1]
    summary: Summary = {
        "images": len(entries),
        "classes": dict(sorted(counts.items())),
        "skipped": [{"path": item.path, "reason": item.reason} for item in inventory.skipped],
        "unlabelled": len(entries) - counts.total(),
        "imbalance": max(counts.values()) / min(counts.values()) if counts else None,
        "duplicates": [[entry.name for entry in group] for group in copies],
        "conflicts": [[entry.name for entry in group] for group in conflicts],
        "label_problem": label_problem,
    }
    if inventory.notes:
        summary["notes"] = inventory.notes
    if inventory.warnings:
        summary["warnings"] = inventory.warnings
    return summary


def describe(summary: Summary) -> str:
    """A summary as text, with long lists shortened."""
    classes = summary["classes"]
    lines = [f"Images: {summary['images']:,}"]
    if summary["unlabelled"]:
        lines.append(f"Unlabelled: {summary['unlabelled']:,}")
    if classes:
        lines.append(f"Classes: {len(classes):,}")
        lines.append(bullets([f"{name}: {n:,}" for name, n in classes.items()], _CLASSES_SHOWN))
        largest, smallest = (end(classes, key=classes.__getitem__) for end in (max, min))
        if largest != smallest:
            lines.append(
                f"Imbalance: {summary['imbalance']:.1f} to 1 ({largest} has {classes[largest]:,}, "
                f"{smallest} has {classes[smallest]:,})"
            )
    sections = {
        "Skipped": [f"{item['path']}: {item['reason']}" for item in summary["skipped"]],
        "Groups of duplicates": [_equated(group) for group in summary["duplicates"]],
        "Duplicates under different labels": [_equated(group) for group in summary["conflicts"]],
    }
    for title, items in sections.items():
        if items:
            lines += [f"{title}: {len(items):,}", bullets(items)]
    lines += summary.get("notes", [])
    lines += [f"Warning: {warning}" for warning in summary.get("warnings", [])]
    return "\n".join(lines)


def _equated(names: list[str]) -> str:
    return some(names, _COPIES_SHOWN, " = ")
