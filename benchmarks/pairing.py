"""Pairing against the dense matrix, and the `pair` stage at VisDA's size and a tenth of it.

`python -m benchmarks.pairing`. Features are made up, and form 1,200 clusters.
"""

import json
import multiprocessing
import re
import tempfile
import time
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import chdir
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pcam.encoders.neighbours import BLOCK, Neighbours, find_neighbours, products
from pcam.files import write_json
from pcam.labelling.pseudo_labels import PseudoLabels
from pipeline.stages import pair
from pipeline.store import layout
from pipeline.store.pseudo_labels import write_labels
from pipeline.store.stage import Stage
from pipeline.store.tables import read_table, write_table

from .timing import interleaved, ratio

_WIDTH, _CLASSES, _CLUSTERS = 768, 12, 1200
_VISDA = (152_397, 55_388)
_MANY_CLASSES, _THEIR_IMAGES = 1000, 20_000
_FEATURES = layout.features("source", "target", 0)
_SETTINGS: dict[str, dict[str, Any]] = {
    "exact": {},
    "approximate": {"search": "approximate"},
    "additions": {"labels": "propagation", "with_pretrained": True, "pairs": "every_target"},
}


def clustered(count: int, seed: int, classes: int = _CLASSES) -> tuple[Tensor, Tensor]:
    """Features and labels. Class, cluster and noise weigh alike, and each domain has a shift."""
    shared, own = torch.Generator().manual_seed(0), torch.Generator().manual_seed(seed)
    centres = torch.randn(classes, _WIDTH, generator=shared)[torch.arange(_CLUSTERS) % classes]
    centres += torch.randn(_CLUSTERS, _WIDTH, generator=shared)
    centres += 0.5 * torch.randn(_WIDTH, generator=own)
    members = torch.randint(_CLUSTERS, (count,), generator=own)
    return torch.randn(count, _WIDTH, generator=own).add_(centres[members]), members % classes


def against_dense(repeats: int) -> dict[str, Any]:
    source, target, found = clustered(30_000, 1)[0], clustered(11_000, 2)[0], {}

    def dense() -> None:
        similarity = F.normalize(source) @ F.normalize(target).T
        found["dense"] = Neighbours(similarity.argmax(dim=1), similarity.argmax(dim=0)).pairs()

    def ours() -> None:
        found["ours"] = find_neighbours(source, target).pairs()

    def bare() -> None:
        room = torch.empty(BLOCK**2)
        for rows, columns in product(source.split(BLOCK), target.split(BLOCK)):
            products(rows, columns, room)

    times = interleaved({"dense": dense, "ours": ours, "bare": bare}, repeats, warm_up=0)
    return {
        "speedup": ratio(times, "dense", "ours"),
        "speedup_of_the_products_alone": ratio(times, "dense", "bare"),
        "same_pairs": torch.equal(*found.values()),
    }


def stage_at(share: float, repeats: int) -> dict[str, Any]:
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in _SETTINGS}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _write_workspace([round(share * count) for count in _VISDA], _CLASSES)
        for name in ("additions", *("exact", "approximate") * repeats):
            runs[name].append(_in_a_new_process(_run_stage, name))
        exact, approximate = map(_pairs, ("exact", "approximate"))
    times = {name: [run["seconds"] for run in each] for name, each in runs.items()}
    return {
        "seconds": {name: round(median(each), 1) for name, each in times.items()},
        "peak_gb": {name: max(run["peak_gb"] for run in each) for name, each in runs.items()},
        "approximate_speedup": ratio(times, "exact", "approximate"),
        "share_of_exact_pairs": round(len(exact & approximate) / len(exact), 4),
    }


def stage_with_many_classes() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _write_workspace([_THEIR_IMAGES] * 2, _MANY_CLASSES)
        return _in_a_new_process(_run_stage, "additions")


def _write_workspace(counts: list[int], classes: int) -> None:
    layout.PARAMS.write_text(json.dumps({"format_version": 1, "runtime": {"device": "cpu"}}))
    for name, settings in _SETTINGS.items():
        write_json(layout.plan(name) / "pairing.json", {"pairing": settings})
    for seed, (role, count) in enumerate(zip(("source", "target"), counts, strict=True), start=1):
        features, labels = clustered(count, seed, classes)
        noise = features[:, torch.arange(classes) % _WIDTH] / 2
        probabilities = (2 * F.one_hot(labels, classes) + noise).softmax(dim=1)
        columns = {"features": features, "label": labels, "probabilities": probabilities}
        write_table(_FEATURES / f"{role}.parquet", columns | {"reference": features})
        names, index = [f"{role} {row}" for row in range(count)], layout.index(role)
        write_table(index / "labels.parquet", {"label": [f"{n:04}" for n in labels.tolist()]})
        write_table(index / "images.parquet", {"sha256": names})
        write_table(index / "files.parquet", {"path": names})
    nothing = torch.zeros(count)
    (file,) = layout.Run("source", "target", "", 0).pseudo_label_files(with_teachers=False)
    write_labels(file, PseudoLabels(probabilities, probabilities, nothing, nothing, nothing))


def _run_stage(name: str) -> dict[str, float]:
    started = time.perf_counter()
    pair.run(Stage(), "source", "target", name, 0)
    # getrusage would also count the parent's memory, from before this process was started.
    (peak,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return {"seconds": time.perf_counter() - started, "peak_gb": round(int(peak) * 1024e-9, 2)}


def _in_a_new_process(function: Callable[[str], dict[str, float]], name: str) -> dict[str, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, (name,))


def _pairs(name: str) -> set[tuple[int, int]]:
    table = read_table(layout.Run("source", "target", name, 0).pairs / "pairs.parquet")
    return set(zip(table["source"].tolist(), table["target"].tolist(), strict=True))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="at VisDA's size (default: 3)")
    repeats = parser.parse_args().repeats
    print("Against the dense matrix:", json.dumps(against_dense(3)), flush=True)
    print("A thousand classes:", json.dumps(stage_with_many_classes()), flush=True)
    print("A tenth of VisDA:", json.dumps(stage_at(0.1, 1)), flush=True)
    print("VisDA:", json.dumps(stage_at(1, repeats)))
