"""`pcam check`."""

import json
from pathlib import Path

from pcam.catalog import describe, inspect_images, summarise
from pcam.catalog.domain import list_domain
from pcam.progress import Progress


def run(path: Path, as_json: bool) -> None:
    listing, label_problem = list_domain(path)
    with Progress("checking", len(listing.entries)) as progress:
        inventory = inspect_images(listing, max_unreadable=1.0, progress=progress.advance)
    summary = summarise(inventory, label_problem)
    text = json.dumps(summary, indent=2) if as_json else describe(summary)
    if label_problem and not as_json:
        text += f"\nThis can only serve as an unlabelled target. {label_problem}"
    print(text.encode("utf-8", "backslashreplace").decode())
