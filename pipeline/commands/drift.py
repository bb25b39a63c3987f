"""`pcam drift`."""

from pathlib import Path

from pcam.inputs.columns import Columns
from pcam.monitoring.drifting import drift
from pcam.settings import parse

from .loading import load_on


def run(
    model: Path,
    path: Path,
    as_json: bool,
    batch_size: int,
    device: str,
    precision: str | None = None,
    path_column: list[str] | None = None,
) -> None:
    columns = parse(Columns, {"path_column": path_column})
    classifier = load_on(device, model, precision)
    found = drift(classifier, path, columns=columns, batch_size=batch_size)
    outcome = "have drifted from" if found.drifted else "show no drift from"
    headline = f"The {found.images:,} images tested {outcome} those that the model was adapted to."
    print(found.model_dump_json(indent=2) if as_json else "\n".join([headline, *found.reasons]))
    if found.drifted:
        raise SystemExit(1)
