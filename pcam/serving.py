"""Predicting for tables of images, as MLflow asks. Logged models name this module, so it stays."""

import base64
import os
import re
import traceback
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from pcam.data.images import decode_image
from pcam.errors import ImageError, UserError
from pcam.model import Classifier, load

if TYPE_CHECKING:
    from pandas import DataFrame

_REFUSE_PATHS = "PCAM_REFUSE_PATHS"
# MLflow sets one as it launches its server and one as it builds the app. Databricks sets the last.
_SERVER_VARIABLES = (
    "__pyfunc_model_path__",
    "_MLFLOW_IS_IN_SERVING_ENVIRONMENT",
    "IS_IN_DB_MODEL_SERVING_ENV",
)
_SERVER_CODE = re.compile(r"/mlflow/pyfunc/\w*server|/mlserver_mlflow/")
_SEND_IMAGES = "Give a table whose column `image` holds each image's file as base64 text."
_OR_PATHS = "Give paths in a list or a column `path`, or base64 text in a column `image`."
# A `data:` address is what a browser makes of a file, and encoders break lines.
_NOT_CONTENT = re.compile(r"^data:[^,]*,|\s+")
_LONGEST_NAME = 300


class TableModel:
    def __init__(self, model: Classifier) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> "DataFrame":
        """From paths or base64 images to `pcam predict`'s columns."""
        from pandas import DataFrame

        paths, images = _columns(model_input)
        rows, reads_paths = enumerate(zip(paths, images, strict=True)), not _refuses_paths()
        given = [self._chosen(row, path, image, reads_paths) for row, (path, image) in rows]
        predictions = list(self.model.stream(given, on_error=_refuse))
        table = DataFrame([each[1:3] for each in predictions], columns=["label", "confidence"])
        if any(paths) or not any(images):
            table.insert(0, "path", [path and os.fspath(path) for path in paths])
        if self.model.card.unknown:
            table["unknown"] = [each.unknown for each in predictions]
        return table

    def _chosen(self, row: int, path: Any, image: Any, reads_paths: bool) -> str | bytes:
        """An image wins, but a table of paths may have names or numbers in a column `image`."""
        content = _content(image)
        if reads_paths and isinstance(path, str | os.PathLike) and not self._is_image(content):
            if "\0" in (path := os.fspath(path)):
                raise UserError(f"The path at position {row} holds a null character. {_OR_PATHS}")
            return path
        if content is not None:
            return content
        if isinstance(image, str):
            raise UserError(f"The image at position {row} is not base64. {_SEND_IMAGES}")
        if path is not None and not reads_paths:
            raise UserError(f"This model refuses paths, as it runs in a server. {_SEND_IMAGES}")
        raise UserError(f"There is no image at position {row}. {_remedy()}")

    def _is_image(self, content: bytes | None) -> bool:
        if content is None:
            return False
        try:
            decode_image(content, "", self.model.card.decoding)
        except ImageError:
            return False
        return True


def _load_pyfunc(path: str) -> TableModel:
    return TableModel(load(path))


def _columns(given: Any) -> tuple[list[Any], list[Any]]:
    """The paths and the images, with None where a row lacks one."""
    from pandas import DataFrame

    named = isinstance(given, Mapping | DataFrame)
    found = {name: _cells(given[name]) for name in ("path", "image") if named and name in given}
    found = found or {"path": _cells(given)}
    lengths = {len(cells) for cells in found.values()}
    if len(lengths) > 1:
        raise UserError("The columns `path` and `image` differ in length. Give one of them.")
    absent = [None] * lengths.pop()
    return found.get("path", absent), found.get("image", absent)


def _cells(column: Any) -> list[Any]:
    from pandas import isna

    cells = np.atleast_1d(np.squeeze(np.asarray(column, dtype=object)))
    if cells.ndim != 1 and cells.size:
        raise UserError(_remedy())
    # For a model with a signature, MLflow may put a whole list, or an array of one, in a cell.
    flat = (each for cell in cells.ravel() for each in np.asarray(cell, dtype=object).ravel())
    return [None if isna(each) or each == "" else each for each in flat]


def _content(image: Any) -> bytes | None:
    if not isinstance(image, str):
        return image if isinstance(image, bytes) else None
    text = _NOT_CONTENT.sub("", image).rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), "-_", validate=True)
    except ValueError:
        return None


def _refuse(error: ImageError) -> NoReturn:
    if len(error.name) > _LONGEST_NAME:  # most likely base64, in the place of a path
        error = ImageError(f"{error.name[:40]}...", error.reason, _OR_PATHS)
    raise error from None


def _refuses_paths() -> bool:
    """MLflow has no public sign of a server, so any one of several is enough.

    It is asked at each call, since a server loads its model before it says what it is.
    """
    if _is_set(_REFUSE_PATHS):
        return True
    callers = (frame.f_code for frame, _ in traceback.walk_stack(None))
    serving = {each.co_name for each in callers if _SERVER_CODE.search(each.co_filename)}
    if serving == {"_predict"}:  # `mlflow models predict`, which mimics a server on a local file
        return False
    return bool(serving) or any(map(_is_set, _SERVER_VARIABLES))


def _is_set(variable: str) -> bool:
    """Any value but a plain no counts, so that a misspelt yes does not open the disk."""
    return os.environ.get(variable, "").lower() not in ("", "0", "false")


def _remedy() -> str:
    return _SEND_IMAGES if _refuses_paths() else _OR_PATHS
