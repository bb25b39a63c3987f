"""Refusing a bad `--source` at once: without decoding an image, and before torch is imported."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pcam.config.yaml_text import dump_yaml
from pcam.errors import UserError
from pcam.inputs.columns import Columns
from pcam.inputs.find import check_columns, find_images
from pcam.inputs.inventory import refuse_if_empty
from pcam.steps.preflight import check_classes

from .editing import ParamsEditor
from .watching import chosen_columns, refuse_broken_links


def check_sources(
    folder: Path,
    sources: Sequence[Path],
    target: Path,
    before: Mapping[str, Any],
    assignments: Sequence[str],
    reading: Mapping[str, Any],
    target_labels: Sequence[Path],
) -> None:
    """`before` are the workspace's settings, and the rest are the arguments of `pcam run`."""
    needed = {key: before.get(key) or {} for key in ("data", "domains", "target_labels")}
    editor = ParamsEditor(dump_yaml(needed), folder)
    editor.choose_task(sources[0], target, *sources[1:])
    for key in Columns.model_fields:
        if reading.get(key) is not None:
            editor.set(f"data.{key}", reading[key])
    for assignment in assignments:
        if re.match(r"(data|target_labels)[.=]", assignment):
            editor.assign(assignment)
    columns, paths = chosen_columns(editor.values), [each.expanduser() for each in sources]
    # Other labelled images may bring the second class.
    alone = len(sources) == 1 and not (target_labels or editor.values.get("target_labels"))
    try:
        for path in paths:
            _check_source(path, columns, alone)
    except UserError:
        check_columns([*paths, target], columns)  # a misspelt column would be the cause
        raise


def _check_source(path: Path, columns: Columns, alone: bool) -> None:
    if path.is_dir():
        refuse_broken_links(path)
    listing = find_images(path, columns)
    try:
        refuse_if_empty(listing)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if alone:
        check_classes(str(path), {each.label for each in listing.entries} - {None}, listing.notes)
