"""From the paths that a user gives to the images that they stand for."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pcam.data.packed import PARQUET_SUFFIXES, table_of
from pcam.errors import UserError
from pcam.files import read_json
from pcam.inputs.classes import join_classes
from pcam.inputs.columns import USUAL_COLUMNS, Columns
from pcam.inputs.entries import Entry, Listing, Skipped, UnclearLabels
from pcam.inputs.filetypes import is_image
from pcam.inputs.folders import read_folder, read_shards
from pcam.inputs.listed import read_listed
from pcam.inputs.walk import walk

UNION_SUFFIX = ".sources.json"
"""Of a file whose `paths` stand for one domain together."""


def find_images(
    path: str | os.PathLike[str], columns: Columns = USUAL_COLUMNS, *, labelled: bool = True
) -> Listing:
    """The images of a folder, a list file, a table or one image file. Nothing is decoded."""
    with _readable(path) as given:
        if given.is_dir():
            return read_folder(given, columns, labelled=labelled)
        if given.name.endswith(UNION_SUFFIX):
            return find_all(union_paths(given), columns, labelled=labelled)
        if table_of(given) or is_image(given):
            return Listing([Entry(given, given.name)])
        return read_listed(given, columns, labelled=labelled)


def find_all(
    paths: Sequence[str | os.PathLike[str]],
    columns: Columns = USUAL_COLUMNS,
    *,
    labelled: bool = True,
) -> Listing:
    parts = ((os.fspath(path), find_images(path, columns, labelled=labelled)) for path in paths)
    return unite(parts, labelled=labelled)


def check_columns(paths: Sequence[Path], columns: Columns) -> None:
    """Refuses a name that none of the tables has. One table may lack it, as a target's often do."""
    if columns == USUAL_COLUMNS:
        return
    header: list[str] = []
    for path in paths:
        try:
            header += find_images(path, columns).header
        except UnclearLabels:
            header += find_images(path, columns, labelled=False).header
    columns.refuse_absent(header, ", ".join(map(str, paths)))


def union_paths(file: Path) -> list[Path]:
    paths = read_json(file).get("paths")
    if not (paths and isinstance(paths, list) and all(isinstance(each, str) for each in paths)):
        raise UserError(f"{file} needs a list of `paths`. Give `pcam run` the sources again.")
    if any(each.endswith(UNION_SUFFIX) for each in paths):
        raise UserError(f"{file} names another file of its kind. List the sources themselves.")
    return [file.parent / each for each in paths]


def iter_images(
    path: str | os.PathLike[str],
    on_skipped: Callable[[Skipped], None] | None = None,
    columns: Columns = USUAL_COLUMNS,
) -> Iterator[Entry]:
    """The same images without labels. A folder of any size takes bounded memory."""
    with _readable(path) as given:
        if given.is_dir():
            for item in _in_folder(given, columns):
                if isinstance(item, Entry):
                    yield item
                elif on_skipped is not None:
                    on_skipped(item)
        else:
            yield from find_images(given, columns, labelled=False).entries


def _in_folder(root: Path, columns: Columns) -> Iterator[Entry | Skipped]:
    has_images, tables = False, list[Skipped]()
    for item in walk(root):
        has_images = has_images or isinstance(item, Entry)
        if isinstance(item, Skipped) and item.path.lower().endswith(PARQUET_SUFFIXES):
            tables.append(item)
        else:
            yield item
    rest = Listing([], tables) if has_images else read_shards(root, tables, columns, labelled=False)
    yield from rest.entries
    yield from rest.skipped


@contextmanager
def _readable(path: str | os.PathLike[str]) -> Iterator[Path]:
    given = Path(path).expanduser().absolute()
    try:
        yield given.parent.resolve() / given.name if given.name != ".." else given.resolve()
    except FileNotFoundError as error:
        raise UserError(
            f"{path} does not exist. Give a folder of images, a list file or a table."
        ) from error
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror or error}. Check the path and its permissions."
        ) from error


def unite(parts: Iterable[tuple[str, Listing]], *, labelled: bool) -> Listing:
    """Classes join as a target's join a source's, under the name that came first.

    Each part comes with its path. A file that is in two parts counts once.
    """
    entries: dict[str, Entry] = {}
    classes, skipped = list[str](), list[Skipped]()
    notes, header = list[str](), list[str]()
    for path, listing in parts:
        names = sorted({entry.label for entry in listing.entries if entry.label is not None})
        if not listing.entries or (labelled and not names):
            raise UserError(f"{path} has no labelled images. Mend it, or leave it out.")
        known = {name: classes[place] for name, place in join_classes(classes, names).index.items()}
        classes += [name for name in names if name not in known]
        for entry in listing.entries:
            label = known.get(entry.label or "", entry.label)
            first = entries.setdefault(str(entry.path), Entry(entry.path, str(entry.path), label))
            if first.label != label:
                raise UserError(f"{entry.path} is both {first.label!r} and {label!r}. Mend one.")
        skipped += [replace(each, path=f"{each.path} of {path}") for each in listing.skipped]
        notes, header = notes + listing.notes, header + listing.header
    return Listing(list(entries.values()), skipped, notes, header)
