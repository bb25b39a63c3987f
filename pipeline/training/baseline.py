"""The work of the `adapt` stage for the source model, whose weights stay as they are."""

import shutil

import torch

from pcam.methods.base import Inference
from pcam.model import load
from pcam.recipe.finishing import finish

from ..store import layout
from ..store.features import TargetFeatures
from ..store.runs import RUN_FILE, Curves
from ..store.stage import Stage
from .predictions import write_predictions
from .processes import runtime_of
from .teaching import read_teaching, write_beliefs


def finish_source_model(stage: Stage, run: layout.Run) -> None:
    folder = layout.source_model(run.source, run.seed)
    model, runtime = load(folder), runtime_of(stage)
    if not torch.cuda.is_available():  # on a cluster this stage holds no GPU
        runtime = runtime.model_copy(update={"device": "cpu"})
    loader = runtime.loader(model.card.preprocessing)
    table = TargetFeatures(layout.features(run.source, run.target, run.seed))
    logits = torch.from_numpy(table.probabilities).clamp(min=1e-30).log()
    boxes = torch.tensor(model.card.preprocessing.box).repeat(len(logits), 1)
    target = Inference(torch.from_numpy(table.features), logits, boxes)
    task, teaching = read_teaching(stage, run)
    beliefs = teaching.beliefs() if teaching else None
    finish(model.to(loader.device), task, target, beliefs, loader)
    model.save(run.model)
    write_predictions(run, model, target, table.reference)
    write_beliefs(run, teaching, beliefs)
    for name in (RUN_FILE, Curves.FILE):
        shutil.copyfile(folder / name, run.record / name)
