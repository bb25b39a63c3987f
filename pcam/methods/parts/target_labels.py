"""A method's pseudo-labels from round to round, and its head's start on the first."""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from pcam import ranks
from pcam.data.batches import LabelledFeatures, RoundData, Task
from pcam.data.image_table import ImageTable
from pcam.data.loading import Loader
from pcam.labelling.linear import fit_change
from pcam.labelling.refining import LabelSettings, class_labels
from pcam.labelling.weighing import blended, with_shares
from pcam.methods.base import Inference, Method
from pcam.networks.architecture import NeckedHead, heads


def first_labels(method: Method, task: Task, loader: Loader, settings: LabelSettings) -> RoundData:
    if not task.teachers:
        if method.settings.start != "source":  # its head is blank
            source = method.predict_domain(task.source, loader)
            fit_heads(method.vit, source.features, source.logits, task.source_labels)
        return next_labels(task, settings, RoundData(), method.predict_domain(task.target, loader))
    labels = class_labels(task.teachers(None, None)[1], task.table, settings)
    if not task.renews_labels:
        source, target = (method.predict_domain(e, loader) for e in (task.source, task.target))
        start_head(method.vit, task.table, source, target, labels)
    return RoundData(pseudo_labels=labels)


def next_labels(
    task: Task, settings: LabelSettings, previous: RoundData, target: Inference
) -> RoundData:
    """`target` is the method's inference on the target."""
    if task.teachers and not task.renews_labels:
        return previous
    seen = own_view(task, settings, target)
    seen = renewed(task.teachers(None, None)[1], target) if task.teachers else seen
    return RoundData(pseudo_labels=class_labels(seen, task.table, settings))


def renewed(given: LabelledFeatures, target: Inference) -> LabelledFeatures:
    """The student's answers count as much as the labellers', who keep their say on the shares.

    Otherwise, a class that the student favours would grow from round to round.
    """
    own = with_shares(target.logits.float(), given.probabilities.mean(dim=0)).softmax(dim=1)
    return given._replace(probabilities=blended(given.probabilities, own, 0.5))


def own_view(
    task: Task, settings: LabelSettings, target: Inference, boxes: Tensor | None = None
) -> LabelledFeatures:
    reference = task.reference(boxes) if settings.with_pretrained and task.reference else None
    return LabelledFeatures(target.features, target.probabilities, reference)


def start_head(
    vit: VisionTransformer,
    table: ImageTable,
    source: Inference,
    target: Inference,
    pseudo_labels: Tensor,
) -> None:
    """Fits the head to the labels, which a short training would spend most of its steps on."""
    rows = table.trained_on
    features = torch.cat([source.features, target.features[rows]])
    logits = torch.cat([source.logits, target.logits[rows]])
    fit_heads(vit, features, logits, torch.cat([table.known_labels, pseudo_labels[rows]]))


def fit_heads(vit: VisionTransformer, features: Tensor, logits: Tensor, labels: Tensor) -> None:
    if not all(isinstance(head, nn.Linear) for head in heads(vit)):
        return
    length = features.norm(dim=1).mean()  # the penalty suits unit features
    change = ranks.from_first(
        fit_change(features / length, logits, labels, torch.ones(len(labels)))
    )
    for head in heads(vit):  # a distilled ViT averages two heads, and their features too
        assert isinstance(head, nn.Linear)
        with torch.no_grad():
            weight, bias = (change.weight / length).to(head.weight), change.bias.to(head.bias)
            if isinstance(head, NeckedHead):
                weight, bias = head.behind_neck(weight, bias)
            head.weight.add_(weight)
            head.bias.add_(bias)
