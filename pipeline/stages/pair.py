"""What a method is given before it trains: its first pairs, or the teachers' features.

`adapt` reaches those through this stage alone, so new teachers retrain no method that has none.
"""

import logging
import shutil
from pathlib import Path

from ..store import layout
from ..store.features import SourceFeatures, TargetFeatures
from ..store.pairs import PAIRING_FILE, PairingRecord, Pairs, PseudoLabels
from ..store.params import lookup
from ..store.plans import PairingPlan
from ..store.stage import Stage

log = logging.getLogger(__name__)


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    folder = layout.Run(source, target, method, seed).pairs
    plan, recall = PairingPlan.read(stage.input(PairingPlan.file(method))), {}
    if plan.pairing is not None:
        features = stage.input(layout.features(source, target, seed))
        recall = _pair(features, plan, folder, lookup(stage.params, "runtime.device") or "auto")
    for role, domain in (("source", source), ("target", target)) if plan.teachers else ():
        encoded = stage.input(layout.teacher_features(domain))
        shutil.copytree(encoded, folder / role, copy_function=shutil.copyfile)
    PairingRecord(pairing=plan.pairing, teachers=plan.teachers, recall=recall).write(
        folder / PAIRING_FILE
    )


def _pair(features: Path, plan: PairingPlan, folder: Path, device: str) -> dict[str, float]:
    """Returns an approximate search's recall, for each domain's neighbours."""
    # Imported here, as the methods without pairs would wait seconds for nothing.
    import torch

    from pcam.devices import pick_device
    from pcam.pairing.faiss_index import nearest, read_index
    from pcam.pairing.neighbours import Neighbours
    from pcam.pairing.pairs import PairingSettings, make_pairs

    settings = PairingSettings.model_validate(plan.pairing)
    ours, theirs = SourceFeatures(features), TargetFeatures(features)
    source, labels, target, probabilities = map(
        torch.from_numpy, (ours.features, ours.label, theirs.features, theirs.probabilities)
    )
    neighbours, recall = None, {}
    if (settings.pairs, settings.search) == ("nearest", "approximate"):
        of_source, recall["source"] = nearest(read_index(theirs.index_file), target, source)
        of_target, recall["target"] = nearest(read_index(ours.index_file), source, target)
        neighbours = Neighbours(of_source, of_target)
    reference = torch.from_numpy(theirs.reference) if settings.with_pretrained else None
    # On a cluster this stage holds no GPU, whatever the settings name.
    place = pick_device(device if torch.cuda.is_available() else "cpu")
    pairing = make_pairs(
        source, labels, target, probabilities, settings, neighbours, reference, place
    )
    log.info("Kept %d of %d pairs.", len(pairing.pairs), len(pairing.candidates))
    Pairs.write(
        folder,
        source=pairing.candidates[:, 0],
        target=pairing.candidates[:, 1],
        similarity=pairing.similarity,
        kept=pairing.kept,
    )
    PseudoLabels.write(folder, label=pairing.pseudo_labels)
    return recall
