"""Checks the domains and the backbone against each other, before any training.

Training waits for `ready.json`, which never changes, so nothing seen here can reach it.
"""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from pcam.catalog import join_classes
from pcam.errors import UserError
from pcam.formats import read_json, write_json

from ..common import layout
from ..common.stage import Stage
from ..common.tables import read_table

log = logging.getLogger(__name__)


def run(stage: Stage) -> None:
    _check_depth(stage)
    notes = [note for source in stage.param("sources") for note in _check_source(source)]
    mapping, held_out = stage.param("data.class_mapping"), stage.param("held_out")
    for task in stage.param("tasks"):
        source, target = task["source"], task["target"]
        notes += _compare(source, target, "domains", mapping)
        if target in held_out:
            notes += _compare(source, target, "held_out", mapping)
            if shared := len(_hashes(target) & _hashes(target, "held_out")):
                notes.append(f"{shared} held-out images of {target} are also adapted on.")
    notes = list(dict.fromkeys(notes))
    for note in notes:
        log.warning("%s", note)
    write_json(layout.NOTES, {"notes": notes})
    write_json(layout.READY, {"ready": True})


def _check_depth(stage: Stage) -> None:
    trainings = {"pretrain": stage.param("pretrain")}
    for method in stage.param("methods"):
        trainings[method] = read_json(layout.plan(method) / "method.json")["training"] or {}
    for name, training in trainings.items():
        own = layout.own_backbone(name) / "backbone.json"
        blocks = read_json(own if own.exists() else layout.BACKBONE / "backbone.json")["blocks"]
        if training.get("frozen_blocks", 0) > blocks:
            raise UserError(
                f"{name} would freeze {training['frozen_blocks']} blocks, and the backbone has "
                f"{blocks}. Lower frozen_blocks in 'pretrain' and 'adapt'."
            )


def _check_source(source: str) -> Iterator[str]:
    summary = _summary(source)
    if summary["label_problem"]:
        raise UserError(summary["label_problem"])
    if len(summary["classes"]) < 2:
        raise UserError(
            f"The source '{source}' needs labelled images of two classes or more, and has "
            f"{len(summary['classes'])}. Give a folder of class folders, or a list with labels."
        )
    if summary["unlabelled"]:
        yield f"{summary['unlabelled']} images of {source} have no label, and are not trained on."
    if summary["conflicts"]:
        yield (
            f"{len(summary['conflicts'])} images of {source} have copies under other labels. "
            "`pcam check` lists them."
        )


def _compare(source: str, target: str, section: str, mapping: Mapping[str, str]) -> Iterator[str]:
    title = target if section == "domains" else f"the held-out part of {target}"
    if shared := len(_hashes(source) & _hashes(target, section)):
        yield f"{shared} images are in both {source} and {title}, which flatters the accuracy."
    summary = _summary(target, section)
    if summary["label_problem"]:
        yield f"{title} counts as unlabelled. {summary['label_problem']}"
    if not summary["classes"]:
        return
    join = join_classes(list(_summary(source)["classes"]), list(summary["classes"]), mapping)
    if not join.index:
        yield (
            f"No folder or label of {title} ({_some(join.target_only)}) is a class of {source}, so "
            "it counts as unlabelled. If they are classes, set data.class_mapping."
        )
        return
    if join.target_only:
        yield (
            f"{source} lacks classes that {title} has: {_some(join.target_only)}. Their images are "
            "adapted on but not scored. If only the names differ, set data.class_mapping."
        )
    if join.source_only:
        yield f"{title} has no labelled image of: {_some(join.source_only)}."


def _summary(domain: str, section: str = "domains") -> dict[str, Any]:
    return read_json(layout.index(domain, section) / "summary.json")


def _hashes(domain: str, section: str = "domains") -> set[str]:
    return set(read_table(layout.index(domain, section) / "images.parquet", "sha256")["sha256"])


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
