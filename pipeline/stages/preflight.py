"""Checks the domains and the backbone against each other, before any training.

Training waits for `ready.json`, which never changes, so nothing seen here can reach it.
"""

import logging
from collections.abc import Iterator, Mapping

from pcam.catalog import join_classes
from pcam.catalog.domain import check_source, remarks_on
from pcam.catalog.summary import Summary
from pcam.errors import UserError
from pcam.formats import write_json

from ..store import layout
from ..store.checks import BackboneDepth, Notes, read_summary
from ..store.domains import Images, given_images
from ..store.plans import MethodPlan
from ..store.stage import Stage

log = logging.getLogger(__name__)


def run(stage: Stage) -> None:
    _check_depth(stage)
    notes = [note for name in stage.param("sources") for note in check_source(name, _summary(name))]
    notes += [note for name in stage.param("sources") for note in remarks_on(name, _summary(name))]
    mapping, held_out = stage.param("data.class_mapping"), stage.param("held_out")
    for task in stage.param("tasks"):
        source, target = task["source"], task["target"]
        notes += _compare(stage, source, target, "domains", mapping)
        if target in held_out:
            notes += _compare(stage, source, target, "held_out", mapping)
            if shared := len(_hashes(target) & _hashes(target, "held_out")):
                notes.append(f"{shared} held-out images of {target} are also adapted on.")
    notes = list(dict.fromkeys(notes))
    for note in notes:
        log.warning("%s", note)
    Notes(notes=notes).write(layout.NOTES)
    write_json(layout.READY, {"ready": True})


def _check_depth(stage: Stage) -> None:
    trainings = {"pretrain": stage.param("pretrain")}
    for method in stage.param("methods"):
        trainings[method] = MethodPlan.read(MethodPlan.file(method)).training or {}
    for name, training in trainings.items():
        own = layout.own_backbone(name) / layout.BACKBONE_CARD
        blocks = BackboneDepth.read(own if own.exists() else layout.BACKBONE / own.name).blocks
        if training.get("frozen_blocks", 0) > blocks:
            raise UserError(
                f"{name} would freeze {training['frozen_blocks']} blocks, and the backbone has "
                f"{blocks}. Lower frozen_blocks in 'pretrain' and 'adapt'."
            )


def _compare(
    stage: Stage, source: str, target: str, section: str, mapping: Mapping[str, str]
) -> Iterator[str]:
    title = target if section == "domains" else f"the held-out part of {target}"
    if shared := len((_hashes(source) - given_images(stage, source)) & _hashes(target, section)):
        yield f"{shared} images are in both {source} and {title}, and are not scored."
    summary = _summary(target, section)
    yield from remarks_on(title, summary)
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
            f"{source} lacks classes that {title} has: {_some(join.target_only)}. Their images "
            "count as unknown in the scores. If only the names differ, set data.class_mapping."
        )
    if join.source_only:
        yield f"{title} has no labelled image of: {_some(join.source_only)}."


def _summary(domain: str, section: str = "domains") -> Summary:
    return read_summary(layout.index(domain, section))


def _hashes(domain: str, section: str = "domains") -> set[str]:
    return set(Images(layout.index(domain, section)).sha256)


def _some(names: list[str]) -> str:
    return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")
