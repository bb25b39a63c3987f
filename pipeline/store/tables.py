"""The Parquet tables between stages. A matrix is one column of lists."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from pcam.files import check_version

from .migrations import ADDED_COLUMNS

FORMAT_VERSION = 1

_ROWS_AT_A_TIME = 4096


class Column:
    """Reads its column of a `Table` on first use, as a matrix can take gigabytes."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, table: "Table", owner: type) -> np.ndarray:
        name = self._name
        if name in ADDED_COLUMNS and name not in parquet.read_schema(table.file).names:
            vars(table)[name] = ADDED_COLUMNS[name](table)
        else:
            vars(table)[name] = read_table(table.file, name)[name]
        return vars(table)[name]


class Table:
    """A subclass names its file within a stage's folder, and its columns."""

    FILE: ClassVar[str]

    def __init__(self, place: Path) -> None:
        self.file = place / self.FILE

    @classmethod
    def write(cls, place: Path, **columns: Any) -> Self:
        declared = {name for name, value in vars(cls).items() if isinstance(value, Column)}
        if columns.keys() != declared:
            raise TypeError(f"{cls.__name__} has the columns {sorted(declared)}.")
        write_table(cls(place).file, columns)
        return cls(place)


def write_table(path: Path, columns: Mapping[str, Any]) -> None:
    arrays = {name: _to_arrow(values) for name, values in columns.items()}
    table = pa.table(arrays, metadata={"format_version": str(FORMAT_VERSION)})
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path, row_group_size=_ROWS_AT_A_TIME, use_dictionary=False)


def read_table(path: Path, *columns: str) -> dict[str, np.ndarray]:
    """The named columns, or all."""
    with parquet.ParquetFile(path) as file:
        version = (file.schema_arrow.metadata or {}).get(b"format_version", b"0")
        check_version(int(version), FORMAT_VERSION, path)
        return {name: _read_column(file, name) for name in columns or file.schema_arrow.names}


def _read_column(file: parquet.ParquetFile, name: str) -> np.ndarray:
    kind = file.schema_arrow.field(name).type
    if not isinstance(kind, pa.FixedSizeListType):
        return (
            file.read([name])[name].combine_chunks().to_numpy(zero_copy_only=False, writable=True)
        )
    # A part at a time: read at once, a matrix takes several times its size.
    dtype = pa.array([], kind.value_type).to_numpy(zero_copy_only=False).dtype
    matrix, filled = np.empty((file.metadata.num_rows, kind.list_size), dtype), 0
    for group in range(file.num_row_groups):
        values = file.read_row_group(group, [name])[name].combine_chunks().flatten().to_numpy()
        matrix.reshape(-1)[filled : filled + len(values)] = values
        filled += len(values)
    return matrix


def _to_arrow(values: Any) -> pa.Array:
    if isinstance(values, list):
        return pa.array(values)
    values = np.asarray(values)
    if values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
    return pa.array(values)
