"""What a method is given before it trains: its first pairs, and the teachers' features.

`adapt` reaches those through this stage alone, so new teachers retrain no method that has none.
"""

import shutil

from ..store import layout
from ..store.pairs import PAIRING_FILE, PairingRecord
from ..store.plans import PairingPlan
from ..store.stage import Stage


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    this = layout.Run(source, target, method, seed)
    plan, recall = PairingPlan.read(stage.input(PairingPlan.file(method))), {}
    for role, domain in (("source", source), ("target", target)) if plan.teachers else ():
        encoded = stage.input(layout.teacher_features(domain))
        shutil.copytree(encoded, this.pairs / role, copy_function=shutil.copyfile)
    if plan.pairing is not None:
        from ..training.pairing import pair  # here, or the others would wait seconds for torch

        recall = pair(stage, this, plan)
    PairingRecord(
        pairing=plan.pairing, teachers=plan.teachers, unknown=plan.unknown, recall=recall
    ).write(this.pairs / PAIRING_FILE)
