"""Pseudo-labels for a method that trains on the target without pairs."""

from pcam.data.batches import RoundData, Task
from pcam.data.loading import Loader
from pcam.methods.base import Inference, Method
from pcam.methods.parts.head_start import start_head
from pcam.pseudo_labels.labelling import LabelSettings, pseudo_label, taught_labels


def first_labels(method: Method, task: Task, loader: Loader, settings: LabelSettings) -> RoundData:
    assert task.target is not None
    target = method.predict_domain(task.target, loader)
    if not task.teacher:
        return next_labels(task, settings, RoundData(), target)
    labels = taught_labels(task.teacher(None, None), settings, task.hints)
    source = method.predict_domain(task.source, loader)
    start_head(method.vit, source, task.source_labels, target, labels)
    return RoundData(pseudo_labels=labels)


def next_labels(
    task: Task, settings: LabelSettings, previous: RoundData, target: Inference
) -> RoundData:
    """`target` is the method's inference on the target. The teachers' labels stay as they are."""
    if task.teacher:
        return previous
    pretrained = task.reference(None) if settings.with_pretrained and task.reference else None
    labels = pseudo_label(target.features, target.probabilities, settings, pretrained, task.hints)
    return RoundData(pseudo_labels=labels)
