"""Decodes and hashes a domain's images."""

import os
from collections.abc import Iterator
from pathlib import Path

from pcam.inputs.domain import DataSettings, valid_text
from pcam.inputs.entries import Entry
from pcam.settings import parse
from pcam.steps.index import index

from ..store import layout
from ..store.domains import Files, Images, Labels, write_summary
from ..store.stage import Stage


def run(stage: Stage, section: str, name: str) -> None:
    given = stage.input(Path(stage.param(f"{section}.{name}")))
    is_source = section == "domains" and name in stage.param("sources")
    labelled = [stage.input(Path(each)) for each in stage.param("target_labels") or () if is_source]
    tasks = [task for task in stage.param("tasks") if labelled and task["source"] == name]
    targets = [Path(stage.param(f"domains.{task['target']}")) for task in tasks]
    domain = index([given], name, parse(DataSettings, stage.param("data")), labelled, targets)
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
