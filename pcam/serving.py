"""What `mlflow.pyfunc.load_model` loads. Logged models name this module, so it must not move."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pcam.errors import UserError
from pcam.model import Classifier, load

if TYPE_CHECKING:
    from pandas import DataFrame


_COLUMNS = ["path", "label", "confidence"]


class _Served:
    def __init__(self, model: Classifier) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> "DataFrame":
        """From image paths, in a list or a table's `path` column, to `pcam predict`'s columns."""
        from pandas import DataFrame

        if isinstance(model_input, dict | DataFrame) and "path" in model_input:
            model_input = model_input["path"]
        paths = np.atleast_1d(np.squeeze(np.asarray(model_input)))
        if paths.ndim != 1 or (paths.size and paths.dtype.kind not in "OU"):
            raise UserError("Give image paths: a list, or a table with a `path` column.")
        predictions = self.model.predict(paths.tolist())
        table = DataFrame([each[:3] for each in predictions], columns=_COLUMNS)
        if self.model.card.unknown:
            table["unknown"] = [each.unknown for each in predictions]
        return table


def _load_pyfunc(path: str) -> _Served:
    return _Served(load(path))
