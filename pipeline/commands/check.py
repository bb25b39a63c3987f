"""`pcam check`."""

import json
from pathlib import Path

from pcam.data.decoding import Decoding
from pcam.inputs.columns import Columns
from pcam.inputs.domain import list_domain
from pcam.inputs.entries import ConflictingLabels
from pcam.inputs.inventory import describe, inspect_images, summarise
from pcam.progress import Progress
from pcam.settings import parse


def run(
    path: Path,
    as_json: bool,
    label_column: list[str] | None = None,
    path_column: list[str] | None = None,
    white_level: float | None = None,
    bands: list[int] | None = None,
) -> None:
    columns = parse(Columns, {"label_column": label_column, "path_column": path_column})
    decoding = parse(Decoding, {"white_level": white_level, "bands": bands})
    listing, problem = list_domain(path, columns)
    if problem and (
        isinstance(problem, ConflictingLabels) or (label_column and not listing.header)
    ):
        raise problem
    columns.refuse_absent(listing.header, path)
    with Progress("checking", len(listing.entries)) as progress:
        inventory = inspect_images(listing, decoding, max_unreadable=1.0, progress=progress.advance)
    summary = summarise(inventory, str(problem) if problem else None)
    text = json.dumps(summary, indent=2) if as_json else describe(summary)
    if problem and not as_json:
        text += f"\nThis can only serve as an unlabelled target. {problem}"
    print(text)
