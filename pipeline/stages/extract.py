"""The source model's features and probabilities for both domains."""

import torch

from pcam.model import load
from pcam.recipe.safe_changes import UNSAFE_CHANGES
from pcam.reference import mean_of_views

from ..store import layout
from ..store.domains import source_labels
from ..store.features import DomainReference, SourceFeatures, TargetFeatures
from ..store.stage import Stage
from ..training.inputs import read_task
from ..training.processes import runtime_of


def run(stage: Stage, source: str, target: str, seed: int) -> None:
    task, rows = read_task(stage, source, target), source_labels(stage, source).rows
    assert task.target is not None
    model = load(stage.input(layout.source_model(source, seed)))
    loader = runtime_of(stage).loader(model.card.preprocessing)
    method, folder = model.method.to(loader.device), layout.features(source, target, seed)

    def reference(domain: str) -> torch.Tensor:
        views = DomainReference(stage.input(layout.reference(domain))).each_view()
        return mean_of_views(torch.from_numpy(views), model.card.provenance[UNSAFE_CHANGES])

    inference = method.predict_domain(task.source, loader)
    SourceFeatures.write(
        folder,
        features=inference.features,
        probabilities=inference.probabilities,
        reference=reference(source)[rows],
        label=task.source_labels,
        row=rows,
    )

    inference = method.predict_domain(task.target, loader)
    TargetFeatures.write(
        folder,
        features=inference.features,
        probabilities=inference.probabilities,
        reference=reference(target),
    )
