"""Parquet tables, whose images may be paths, or bytes as Hugging Face stores them."""

import json
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from pcam.errors import UserError
from pcam.inputs.filetypes import starts_as_image
from pcam.inputs.grid import Grid, cell_text, check_size

_ROWS_AT_A_TIME = 1024
_ROWS_LOOKED_AT = 16
_PANDAS_INDEX = "__index_level_0__"


def read_parquet(path: Path) -> Grid:
    try:
        with _opened(path) as file:
            return _grid(path, file)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise UserError(f"{path} is not a readable Parquet file. Write it again.") from error


def holds_images(path: Path) -> bool:
    with suppress(pa.ArrowException, OSError), _opened(path) as file:
        return any(_is_packed(file, field) for field in file.schema_arrow)
    return False


def _opened(path: Path) -> parquet.ParquetFile:
    return parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)


def _grid(path: Path, file: parquet.ParquetFile) -> Grid:
    rows, fields = file.metadata.num_rows, list(file.schema_arrow)
    check_size(path, rows=rows, cells=rows * len(fields))
    columns: dict[str, list[str]] = {}
    packed, size = {}, 0
    for field in fields:
        has_path = pa.types.is_struct(field.type) and "path" in [f.name for f in field.type]
        is_packed = _is_packed(file, field)
        if not (is_packed or has_path or _is_text(field.type)):
            continue
        cells = [""] * rows if is_packed and not has_path else []
        wanted = f"{field.name}.path" if has_path else field.name
        for batch in () if cells else file.iter_batches(_ROWS_AT_A_TIME, columns=[wanted]):
            values = batch[0].flatten()[0] if has_path else batch[0]
            if pa.types.is_nested(values.type) and values.nbytes > 200 * len(values):
                break  # features or outlines, and no labels
            check_size(path, size=(size := size + values.nbytes))
            cells += map(cell_text, values.to_pylist())
        else:
            names = _class_names(file, field.name)
            name = "index" if field.name == _PANDAS_INDEX else field.name
            columns[name] = [names.get(cell, cell) for cell in cells] if names else cells
            if is_packed:
                packed[field.name] = cells
    records = enumerate(map(list, zip(*columns.values(), strict=True)), start=1)
    return Grid([each for each in records if packed or any(each[1])], list(columns), "row", packed)


def _is_text(kind: pa.DataType) -> bool:
    """Or a number, or a list of either."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = kind.value_type
    return not (pa.types.is_nested(kind) or "binary" in str(kind))


def _is_packed(file: parquet.ParquetFile, field: pa.Field) -> bool:
    is_struct = pa.types.is_struct(field.type)
    parts = {each.name: each.type for each in field.type} if is_struct else {"bytes": field.type}
    if str(parts.get("bytes")) not in ("binary", "large_binary", "binary_view"):
        return False
    for batch in file.iter_batches(_ROWS_LOOKED_AT, columns=[field.name]):
        cells = (batch[0].field("bytes") if is_struct else batch[0]).to_pylist()
        return any(starts_as_image(cell) for cell in cells if cell)
    return False


def _class_names(file: parquet.ParquetFile, column: str) -> dict[str, str]:
    """Hugging Face stores classes as numbers, with their names in the schema, and -1 for none."""
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(file.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        names = features[column]["names"]
        return {"-1": ""} | {str(number): str(name) for number, name in enumerate(names)}
    return {}
