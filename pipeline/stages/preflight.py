"""Checks the domains and the backbone against each other, before any training.

Training waits for `ready.json`, which never changes, so nothing seen here can reach it.
"""

import logging

from pcam.files import write_json
from pcam.steps.preflight import DomainFacts, check_depth, source_notes, target_notes

from ..store import layout
from ..store.domains import BackboneDepth, Images, Notes, given_images, read_summary
from ..store.plans import MethodPlan
from ..store.stage import Stage

log = logging.getLogger(__name__)


def run(stage: Stage) -> None:
    trainings = {"pretrain": stage.param("pretrain")}
    trainings |= {
        m: MethodPlan.read(MethodPlan.file(m)).training or {} for m in stage.param("methods")
    }
    for name, training in trainings.items():
        own = layout.own_backbone(name) / layout.BACKBONE_CARD
        blocks = BackboneDepth.read(own if own.exists() else layout.BACKBONE / own.name).blocks
        check_depth(name, training.get("frozen_blocks", 0), blocks)
    notes = [note for name in stage.param("sources") for note in source_notes(_facts(name))]
    mapping, held_out = stage.param("data.class_mapping"), stage.param("held_out")
    for task in stage.param("tasks"):
        source, target = _facts(task["source"]), _facts(task["target"])
        notes += target_notes(source, target, mapping)
        if target.name in held_out:
            part = _facts(target.name, "held_out")
            notes += target_notes(source, part, mapping)
            if shared := len(target.hashes & part.hashes):
                notes.append(f"{shared} held-out images of {target.name} are also adapted on.")
    notes = list(dict.fromkeys(notes))
    for note in notes:
        log.warning("%s", note)
    Notes(notes=notes).write(layout.NOTES)
    write_json(layout.READY, {"ready": True})


def _facts(domain: str, section: str = "domains") -> DomainFacts:
    index = layout.index(domain, section)
    name = domain if section == "domains" else f"the held-out part of {domain}"
    return DomainFacts(name, read_summary(index), set(Images(index).sha256) - given_images(index))
