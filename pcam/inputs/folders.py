"""A folder's images, with labels from its class folders or from tables that lie in it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from pcam.data.packed import PARQUET_SUFFIXES
from pcam.errors import UserError, quoted
from pcam.inputs.class_folders import label_by_folder, splits_among, splits_error
from pcam.inputs.columns import Columns
from pcam.inputs.entries import Entry, Listing, Skipped, UnclearLabels
from pcam.inputs.listed import listing_of, read_listed, read_table
from pcam.inputs.locate import Locator
from pcam.inputs.walk import NOT_AN_IMAGE, walk

_TABLE = r"\.(csv|tsv|jsonl?|parquet|xlsx)"
# Hugging Face's, and Roboflow's.
_METADATA = re.compile(rf"(.*/)?(metadata{_TABLE}|_classes\.csv)", re.IGNORECASE)
_SHARD_NUMBER = re.compile(r"-\d+-of-\d+.*|\.\w+$")


def read_folder(root: Path, columns: Columns, *, labelled: bool) -> Listing:
    found = list(walk(root))
    entries = [item for item in found if isinstance(item, Entry)]
    entries.sort(key=lambda entry: entry.name.split("/"))
    skipped = [item for item in found if isinstance(item, Skipped)]
    skipped.sort(key=lambda item: item.path)
    if not entries:
        return read_shards(root, skipped, columns, labelled=labelled)
    listing = Listing(entries, skipped)
    return _with_labels(root, listing, columns) if labelled else listing


def read_shards(
    root: Path, skipped: Sequence[Skipped], columns: Columns, *, labelled: bool
) -> Listing:
    """The images inside the Parquet files of a folder that has no others."""
    shards = [item.path for item in skipped if item.path.lower().endswith(PARQUET_SUFFIXES)]
    if shards:
        from pcam.inputs.parquet_table import holds_images  # slow to import, and seldom needed

        shards = [name for name in shards if holds_images(root / name)]
    sets = sorted({_SHARD_NUMBER.sub("", name) for name in shards})
    if labelled and (splits := splits_among(sets, nested=True)):
        raise UnclearLabels(
            f"{root} holds the splits {', '.join(splits)}. Give one file, or a folder with the "
            "files of one split."
        )
    parts = [read_listed(root / name, columns, labelled=labelled) for name in shards]
    entries = [
        Entry(entry.path, entry.path.relative_to(root).as_posix(), entry.label)
        for part in parts
        for entry in part.entries
    ]
    notes = [note for part in parts[:1] for note in part.notes]
    header = [name for part in parts for name in part.header]
    return Listing(entries, [item for item in skipped if item.path not in shards], notes, header)


def _with_labels(root: Path, listing: Listing, columns: Columns) -> Listing:
    entries, notes = label_by_folder(root, listing.entries)
    has_classes = len({entry.label for entry in entries} - {None}) > 1
    others = [item.path for item in listing.skipped if item.reason == NOT_AN_IMAGE]
    metadata = [name for name in others if _METADATA.fullmatch(name)]
    folders = sorted({name.rpartition("/")[0] for name in metadata} - {""})
    if splits := splits_among(folders, nested=True):
        raise splits_error(root, splits)
    try:
        if described := _by_metadata(root, listing, metadata, columns, has_classes):
            return described
    except UserError as error:
        if not has_classes or columns.label_column:
            raise
        notes.append(f"The folders name the classes, as the metadata cannot be used. {error}")
    tables = [name for name in others if re.search(_TABLE + "$", name) and name not in metadata]
    if not has_classes:
        notes += [_advice(root, name, columns) for name in tables[:3]]
    return replace(listing, entries=entries, notes=notes)


def _advice(root: Path, table: str, columns: Columns) -> str:
    try:
        read_listed(root / table, columns, labelled=False)
    except UserError as error:
        return f"Any labels in {table!r} cannot be used as they are. {str(error).splitlines()[0]}"
    return f"If the labels are in {table!r}, give that file, not the folder."


def _by_metadata(
    root: Path, listing: Listing, names: Sequence[str], columns: Columns, has_classes: bool
) -> Listing | None:
    """None if no table has labels. Class folders count for more than a column that may be any."""
    real_folder = cache(Path.resolve)
    labels: dict[tuple[Path, str], str] = {}
    used, notes, header = list[str](), list[str](), list[str]()
    for name in names:
        locator = Locator(root / name)
        table = read_table(root / name, columns, locator, labelled=True)
        if has_classes and not (table.labels.places and table.labels.is_named):
            continue
        part = listing_of(root / name, table, locator)
        used, notes, header = [*used, name], notes + part.notes, header + part.header
        for entry in part.entries:
            file = real_folder(entry.path.parent), entry.path.name
            if entry.label and labels.setdefault(file, entry.label) != entry.label:
                raise UserError(f"Two tables in {root} disagree on {entry.path}. Remove one.")
    if not used:
        return None
    entries = [
        replace(entry, label=labels.get((real_folder(entry.path.parent), entry.path.name)))
        for entry in listing.entries
    ]
    notes = [f"The labels are taken from {quoted(used, 3)}."] * bool(labels) + notes
    skipped = [item for item in listing.skipped if item.path not in used]
    return Listing(entries, skipped, list(dict.fromkeys(notes)), header)
