"""`pcam compare`."""

from pathlib import Path

from pcam.inputs.columns import Columns
from pcam.judging.wording import comparison_text
from pcam.monitoring.comparing import compare
from pcam.settings import parse

from .loading import load_on


def run(
    old: Path,
    new: Path,
    path: Path,
    as_json: bool,
    batch_size: int,
    device: str,
    precision: str | None = None,
    label_column: list[str] | None = None,
    path_column: list[str] | None = None,
) -> None:
    columns = parse(Columns, {"label_column": label_column, "path_column": path_column})
    before, after = (load_on(device, each, precision) for each in (old, new))
    found = compare(before, after, path, columns=columns, batch_size=batch_size)
    print(found.model_dump_json(indent=2) if as_json else comparison_text(found))
    if found.worse:
        raise SystemExit(1)
