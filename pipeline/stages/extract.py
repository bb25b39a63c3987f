"""The source model's features and probabilities for both domains, and a FAISS index of each."""

from pcam.model import load
from pcam.pairing.faiss_index import build_index, write_index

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

    inference = method.predict_domain(task.source, loader)
    table = SourceFeatures.write(
        folder,
        features=inference.features,
        probabilities=inference.probabilities,
        reference=DomainReference(stage.input(layout.reference(source))).reference[rows],
        label=task.source_labels,
        row=rows,
    )
    write_index(build_index(inference.features), table.index_file)

    inference = method.predict_domain(task.target, loader)
    other = TargetFeatures.write(
        folder,
        features=inference.features,
        probabilities=inference.probabilities,
        reference=DomainReference(stage.input(layout.reference(target))).reference,
    )
    write_index(build_index(inference.features), other.index_file)
