"""Trains one method on one task, and stores its predictions for the target."""

import shutil
from pathlib import Path

import numpy as np

from ..store import layout
from ..store.features import TargetFeatures
from ..store.method_code import read_method_plan
from ..store.runs import RUN_FILE, Curves, ModelFacts, Predictions
from ..store.stage import Stage


def run(stage: Stage, source: str, target: str, method: str, seed: int) -> None:
    this = layout.Run(source, target, method, seed)
    plan = read_method_plan(stage, method)
    source_model = stage.input(layout.source_model(source, seed))
    features = stage.input(layout.features(source, target, seed))
    if method == layout.BASELINE:
        _copy_source_model(this, source_model, TargetFeatures(features))
    elif plan.training is None:
        from ..training.fitting import fit

        fit(stage, this, plan)
    else:
        from ..training.adapting import adapt  # not at the top: the baseline needs no torch

        adapt(stage, this, plan)


def _copy_source_model(this: layout.Run, source_model: Path, target: TargetFeatures) -> None:
    for folder, names in (
        (this.model, ("model.json", "model.safetensors")),
        (this.record, (RUN_FILE, Curves.FILE)),
    ):
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copyfile(source_model / name, folder / name)
    margin = (1 - ModelFacts.of(this.model).preprocessing.centre_crop) / 2
    box = np.array([margin, margin, 1 - margin, 1 - margin], dtype=np.float32)
    Predictions.write(
        this.record,
        probabilities=target.probabilities,
        unknown=[float("nan")] * len(target.features),
        features=target.features,
        reference=target.reference,
        box=np.tile(box, (len(target.features), 1)),
        round_labels=target.probabilities.argmax(axis=1)[:, None],
    )
