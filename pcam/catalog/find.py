"""From a path that a user gives to the images it stands for."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pcam.catalog.entries import Entry, Listing, Skipped
from pcam.catalog.filetypes import is_image
from pcam.catalog.folders import read_folder
from pcam.catalog.listed import read_listed
from pcam.catalog.union import unite
from pcam.catalog.walk import walk
from pcam.errors import UserError
from pcam.formats import read_json

UNION_SUFFIX = ".sources.json"
"""Of a file whose `paths` stand for one domain together."""


def find_images(path: str | os.PathLike[str], *, labelled: bool = True) -> Listing:
    """The images of a folder, a list file, a table or one image file. Nothing is decoded."""
    with _readable(path) as given:
        if given.is_dir():
            return read_folder(given, labelled=labelled)
        if given.name.endswith(UNION_SUFFIX):
            return find_all(union_paths(given), labelled=labelled)
        if is_image(given):
            return Listing([Entry(given, given.name)])
        return read_listed(given, labelled=labelled)


def find_all(paths: Sequence[str | os.PathLike[str]], *, labelled: bool = True) -> Listing:
    parts = ((os.fspath(path), find_images(path, labelled=labelled)) for path in paths)
    return unite(parts, labelled=labelled)


def union_paths(file: Path) -> list[Path]:
    paths = read_json(file).get("paths")
    if not (paths and isinstance(paths, list) and all(isinstance(each, str) for each in paths)):
        raise UserError(f"{file} needs a list of `paths`. Give `pcam run` the sources again.")
    if any(each.endswith(UNION_SUFFIX) for each in paths):
        raise UserError(f"{file} names another file of its kind. List the sources themselves.")
    return [file.parent / each for each in paths]


def iter_images(
    path: str | os.PathLike[str], on_skipped: Callable[[Skipped], None] | None = None
) -> Iterator[Entry]:
    """The same images without labels. A folder of any size takes bounded memory."""
    with _readable(path) as given:
        if given.is_dir():
            for item in walk(given):
                if isinstance(item, Entry):
                    yield item
                elif on_skipped is not None:
                    on_skipped(item)
        else:
            yield from find_images(given, labelled=False).entries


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
