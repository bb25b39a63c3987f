"""The work of the `adapt` stage, for a method of frozen teachers."""

import numpy as np
import torch

from pcam.data.batches import sample
from pcam.explanations import Explanations
from pcam.methods import find_method
from pcam.methods.parts.frozen import FrozenMethod
from pcam.recipe.explaining import SOURCE_SAMPLE
from pcam.recipe.frozen_model import FrozenRecipe, fit_frozen
from pcam.teachers.settings import TeacherSettings

from ..store import layout
from ..store.domains import source_labels
from ..store.explanations import write_explanations
from ..store.features import TargetFeatures
from ..store.pairs import PAIRING_FILE, PairingRecord
from ..store.plans import MethodPlan
from ..store.runs import RUN_FILE, Curves, RunRecord
from ..store.stage import Stage
from .predictions import write_predictions
from .teaching import read_teaching, write_beliefs


def fit(stage: Stage, run: layout.Run, plan: MethodPlan) -> None:
    kind, given = find_method(plan.base), PairingRecord.read(stage.input(run.pairs) / PAIRING_FILE)
    assert issubclass(kind, FrozenMethod) and given.teachers
    recipe = FrozenRecipe(plan.base, kind, TeacherSettings.model_validate(given.teachers))
    task, teaching = read_teaching(stage, run)
    assert teaching is not None
    classes = source_labels(stage, run.source).classes
    model, source, target, beliefs = fit_frozen(recipe, classes, teaching, run.seed)
    model.card.provenance.update(run._asdict(), fingerprint=stage.fingerprint(run))
    model.save(run.model)
    RunRecord(**model.card.provenance, steps=0, kept=0).write(run.record / RUN_FILE)
    Curves.write(run.record, step=np.empty(0, int), name=np.empty(0, str), value=np.empty(0))
    reference = TargetFeatures(layout.features(run.source, run.target, run.seed)).reference
    write_predictions(run, model, target, reference)
    write_beliefs(run, teaching, beliefs)
    rows = sample(torch.arange(len(task.source)), SOURCE_SAMPLE)
    shown = Explanations(np.empty(0, int), rows.numpy(), source.features[rows].numpy())
    write_explanations(run.record, shown)
