"""The Parquet tables between stages. A matrix is one column of lists."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from pcam.formats import check_version

FORMAT_VERSION = 1


def write_table(path: Path, columns: Mapping[str, Any]) -> None:
    arrays = {name: _to_arrow(values) for name, values in columns.items()}
    table = pa.table(arrays, metadata={"format_version": str(FORMAT_VERSION)})
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path)


def read_table(path: Path, *columns: str) -> dict[str, np.ndarray]:
    """The named columns, or all."""
    with parquet.ParquetFile(path) as file:
        version = (file.schema_arrow.metadata or {}).get(b"format_version", b"0")
        check_version(int(version), FORMAT_VERSION, path)
        table = file.read(list(columns) or None)
    return {name: _to_numpy(table[name].combine_chunks()) for name in table.column_names}


def _to_arrow(values: Any) -> pa.Array:
    if isinstance(values, list):
        return pa.array(values)
    values = np.asarray(values)
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
    return pa.array(values)


def _to_numpy(column: pa.Array) -> np.ndarray:
    if isinstance(column, pa.FixedSizeListArray):
        return _to_numpy(column.flatten()).reshape(len(column), column.type.list_size)
    return column.to_numpy(zero_copy_only=False, writable=True)
