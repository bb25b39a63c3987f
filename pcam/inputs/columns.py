"""The names that a table's columns of paths and of labels go by."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator

from pcam.errors import UserError, quoted
from pcam.inputs.names import spelling_key
from pcam.settings import Settings

# Best first.
PATH_COLUMNS = (
    *("path", "filepath", "imagepath", "imgpath", "relativepath", "paths", "file", "filename"),
    *("imagefile", "image", "images", "img", "imagename", "imageid"),
)
LABEL_COLUMNS = (
    *("classname", "labelname", "categoryname", "label", "labels", "class", "classlabel"),
    *("category", "species", "breed", "target", "classid", "labelid", "categoryid"),
)


def _as_names(given: object) -> object:
    several = [] if given is None else given if isinstance(given, list | tuple) else [given]
    return [str(each) if isinstance(each, int) else each for each in several]


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]


class Columns(Settings):
    """The user's choice. A table that has none of these names is read by the usual rules."""

    label_column: Names = ()
    path_column: Names = ()

    def knows(self, name: str) -> bool:
        chosen = map(column_key, self.label_column + self.path_column)
        return bool(name) and column_key(name) in (*PATH_COLUMNS, *LABEL_COLUMNS, *chosen)

    def refuse_absent(self, header: Sequence[str], where: object) -> None:
        """`header` has the columns of all the tables that the choice is for."""
        for name in self.label_column + self.path_column:
            if not places_of([name], header):
                there = f"Choose from {quoted(header)}." if header else "No table was given."
                raise UserError(f"There is no column {name!r} in {where}. {there}")


USUAL_COLUMNS = Columns()


def column_key(name: str) -> str:
    return spelling_key(re.sub(r"\(.*\)|[#*:]", "", name))


def places_of(names: Sequence[str], header: Sequence[str]) -> list[int]:
    """In the order of `names`. The exact spelling counts for more than a like one."""
    keys = [column_key(each) for each in header]
    places: list[int] = []
    for name in names:
        exact = [at for at, each in enumerate(header) if each == name]
        places += exact or [at for at, key in enumerate(keys) if key == column_key(name)]
    return list(dict.fromkeys(places))
