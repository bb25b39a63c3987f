"""Round zero of pairing, by a method's own settings. Empty for a method that uses no pairs."""

import logging
from pathlib import Path
from typing import Any

from pcam.formats import read_json, write_json

from ..common import layout
from ..common.params import lookup
from ..common.stage import Stage

log = logging.getLogger(__name__)


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    folder = layout.Run(source, target, method, seed).pairs
    settings = read_json(stage.input(layout.plan(method) / "pairing.json"))["pairing"]
    recall = {}
    if settings is not None:
        features = stage.input(layout.features(source, target, seed))
        recall = _pair(features, settings, folder, lookup(stage.params, "runtime.device") or "auto")
    write_json(folder / "pairing.json", {"pairing": settings, "recall": recall})


def _pair(features: Path, given: dict[str, Any], folder: Path, device: str) -> dict[str, float]:
    """Returns an approximate search's recall, for each domain's neighbours."""
    # Imported here, as the methods without pairs would wait seconds for nothing.
    import torch

    from pcam.devices import pick_device
    from pcam.pairing.faiss_index import nearest, read_index
    from pcam.pairing.neighbours import Neighbours
    from pcam.pairing.pairs import PairingSettings, make_pairs

    from ..common.tables import read_table, write_table

    def read(role: str, *columns: str) -> list[torch.Tensor]:
        table = read_table(features / f"{role}.parquet", *columns)
        return [torch.from_numpy(table[column]) for column in columns]

    settings = PairingSettings(**given)
    source, labels = read("source", "features", "label")
    target, probabilities = read("target", "features", "probabilities")
    neighbours, recall = None, {}
    if (settings.pairs, settings.search) == ("nearest", "approximate"):
        of_source, recall["source"] = nearest(read_index(features / "target.faiss"), target, source)
        of_target, recall["target"] = nearest(read_index(features / "source.faiss"), source, target)
        neighbours = Neighbours(of_source, of_target)
    reference = read("target", "reference")[0] if settings.with_pretrained else None
    # On a cluster this stage holds no GPU, whatever the settings name.
    place = pick_device(device if torch.cuda.is_available() else "cpu")
    pairing = make_pairs(
        source, labels, target, probabilities, settings, neighbours, reference, place
    )
    log.info("Kept %d of %d pairs.", len(pairing.pairs), len(pairing.candidates))
    pairs = {
        "source": pairing.candidates[:, 0],
        "target": pairing.candidates[:, 1],
        "similarity": pairing.similarity,
        "kept": pairing.kept,
    }
    write_table(folder / "pairs.parquet", pairs)
    write_table(folder / "pseudo_labels.parquet", {"label": pairing.pseudo_labels})
    return recall
