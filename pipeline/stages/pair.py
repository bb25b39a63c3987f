"""A method's first pairs, and a digest of the pseudo-labels and features that it is given.

`adapt` depends on those through the digest alone, so new teachers retrain no method that has none.
"""

from ..store import layout
from ..store.features import FirstLabels, Pairs
from ..store.plans import PairingPlan, digest_of_given
from ..store.stage import Stage


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    this = layout.Run(source, target, method, seed)
    plan = PairingPlan.read(stage.input(PairingPlan.file(method)))
    inputs = digest_of_given(stage, this, plan)
    plan.model_copy(update={"inputs": inputs}).write(this.pairs / plan.FILE)
    if plan.pairing is None:
        return
    # Imported here, or the other methods would wait seconds for torch.
    from pcam.devices import pick_device
    from pcam.pairing import PairingSettings
    from pcam.steps.pair import pair

    from ..store.pseudo_labels import read_labels
    from ..store.task_features import read_task
    from .parts.processes import runtime_of

    device = pick_device(runtime_of(stage, needs_gpu=False).device)
    settings = PairingSettings.model_validate(plan.pairing)
    labels = read_labels(this.pseudo_label_files(bool(plan.teachers))[0])
    found = pair(read_task(stage, this, plan), labels, settings, device)
    ours, theirs = found.candidates.T
    Pairs.write(
        this.pairs, source=ours, target=theirs, similarity=found.similarity, kept=found.kept
    )
    FirstLabels.write(this.pairs, label=found.pseudo_labels)
