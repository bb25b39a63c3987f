"""Images whose bytes lie in a Parquet table. Each has the path `TABLE/COLUMN/ROW`, from row 1."""

import errno
import os
import threading
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from pcam.errors import UserError
from pcam.files import cache_folder, replacing
from pcam.hashing import digest

if TYPE_CHECKING:
    import pyarrow as pa

PARQUET_SUFFIXES = (".parquet", ".pq")
FORMAT_VERSION = 1

_ROWS_AT_A_TIME = 64
_unpacking = threading.Lock()


def packed_path(table: Path, column: str, row: int) -> Path:
    return table / quote(column, safe="") / str(row)


def table_of(path: Path) -> Path | None:
    """The table that holds the image, if the path is of that form."""
    if not path.name.isdecimal():
        return None
    table = path.parent.parent
    is_table = table.suffix.lower() in PARQUET_SUFFIXES and os.path.isfile(table)  # noqa: PTH113
    return table if is_table else None


def read_packed(table: Path, path: Path) -> bytes:
    import pyarrow as pa  # slow to import, and seldom needed

    status, row = table.stat(), int(path.name)
    edition = status.st_size, status.st_mtime_ns
    try:
        with _unpacking:
            cells = _cells(table.resolve(), unquote(path.parent.name), edition)
    except (pa.ArrowException, KeyError) as error:
        raise OSError(errno.EIO, "Its table is damaged, or has no such column") from error
    if not 1 <= row <= len(cells):
        raise OSError(errno.ENOENT, "Its table has no such row")
    return cells[row - 1].as_py() or b""


@lru_cache(maxsize=4096)
def _cells(table: Path, column: str, edition: tuple[int, int]) -> "pa.ChunkedArray":
    """Parquet cannot give one row without its neighbours, so a copy that can is mapped."""
    import pyarrow as pa

    folder = cache_folder() / "tables" / digest([os.fspath(table), column])
    copy = folder / f"{digest([FORMAT_VERSION, edition])}.arrow"
    if not copy.exists():
        for outdated in set(folder.glob("*.arrow")) - {copy}:
            outdated.unlink(missing_ok=True)
        try:
            _unpack(table, column, copy)
        except OSError as error:
            if error.errno is None:  # the library's own, about the table
                raise pa.ArrowInvalid(str(error)) from error
            raise UserError(
                f"Cannot unpack the images of {table} into {folder}: {error.strerror}. Set "
                "PCAM_CACHE_DIR to a folder that has room for them."
            ) from error
    with pa.memory_map(str(copy)) as file:
        return pa.ipc.open_file(file).read_all()["image"]


def _unpack(table: Path, column: str, copy: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    schema = pa.schema({"image": pa.large_binary()})
    with (
        parquet.ParquetFile(table, buffer_size=2**20, pre_buffer=False) as file,
        replacing(copy) as draft,
        pa.ipc.new_file(str(draft), schema) as writer,
    ):
        is_struct = pa.types.is_struct(file.schema_arrow.field(column).type)
        for batch in file.iter_batches(_ROWS_AT_A_TIME, columns=[column], use_threads=False):
            cells = batch[column].field("bytes") if is_struct else batch[column]
            writer.write_batch(pa.record_batch([cells.cast(pa.large_binary())], schema=schema))
