"""Decodes and hashes a domain's images."""

import os
from collections.abc import Iterator
from pathlib import Path

from pcam.catalog import Entry
from pcam.catalog.columns import Columns
from pcam.catalog.domain import index_domain, valid_text
from pcam.catalog.given_labels import with_given_labels
from pcam.data.decoding import Decoding

from ..store import layout
from ..store.checks import write_summary
from ..store.domains import Files, Images, Labels
from ..store.stage import Stage


def run(stage: Stage, section: str, name: str) -> None:
    given = stage.input(Path(stage.param(f"{section}.{name}")))
    columns = Columns(**{key: stage.param(f"data.{key}") for key in Columns.model_fields})
    decoding = Decoding(**{key: stage.param(f"data.{key}") for key in Decoding.model_fields})
    domain = index_domain([given], name, stage.param("data.max_unreadable"), columns, decoding)
    labelled = stage.param("target_labels")
    if labelled and section == "domains" and name in stage.param("sources"):
        paths = [stage.input(Path(each)) for each in labelled]
        tasks, mapping = stage.param("tasks"), stage.param("data.class_mapping")
        targets = [
            Path(stage.param(f"domains.{t['target']}")) for t in tasks if t["source"] == name
        ]
        domain = with_given_labels(domain, paths, mapping, columns, decoding, targets)
    images, folder = domain.images, layout.index(name, section)
    Images.write(
        folder,
        sha256=[image.sha256 for image in images],
        width=[image.width for image in images],
        height=[image.height for image in images],
        decoding=[each.model_dump_json(exclude_none=True) for each in domain.decodings],
    )
    joined = [image.sha256 in domain.given for image in images]
    Labels.write(folder, label=domain.labels, given=joined)
    entries = [image.entry for image in images]
    files = [os.fsencode(path) for path in _lasting_paths(given, entries, joined)]
    Files.write(folder, path=files, name=[valid_text(entry.name) for entry in entries])
    write_summary(folder, domain.summary)


def _lasting_paths(given: Path, entries: list[Entry], joined: list[bool]) -> Iterator[Path]:
    """Relative where the file would move with the workspace, and absolute where it would not."""
    workspace, is_folder = Path.cwd(), given.is_dir()
    for entry, from_elsewhere in zip(entries, joined, strict=True):
        if is_folder and not from_elsewhere:
            yield given / entry.name
        elif entry.path.is_relative_to(workspace):
            yield entry.path.relative_to(workspace)
        elif from_elsewhere or given.is_absolute() or Path(entry.name).is_absolute():
            yield entry.path
        else:
            yield given.parent / os.path.relpath(entry.path, given.parent.resolve())
