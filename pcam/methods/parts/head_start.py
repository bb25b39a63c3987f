"""Fits a student's head to the teachers' labels, before any gradient step on its network.

From the source model's head, a short training would spend most of its steps on getting there.
"""

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from pcam import ranks
from pcam.data.hints import NO_LABEL
from pcam.methods.base import Inference
from pcam.teachers.heads import fit_change
from pcam.vit.architecture import heads
from pcam.vit.neck import NeckedHead


def start_head(
    vit: VisionTransformer,
    source: Inference,
    source_labels: Tensor,
    target: Inference,
    pseudo_labels: Tensor,
) -> None:
    features = torch.cat([source.features, target.features]).float()
    logits = torch.cat([source.logits, target.logits])
    labels = torch.cat([source_labels, pseudo_labels])
    length = features.norm(dim=1).mean()  # the penalty suits unit features
    change = ranks.from_first(
        fit_change(features / length, logits, labels.clamp(min=0), (labels != NO_LABEL).float())
    )
    for head in heads(vit):  # a distilled ViT averages two heads, and their features too
        assert isinstance(head, nn.Linear)
        with torch.no_grad():
            weight, bias = (change.weight / length).to(head.weight), change.bias.to(head.bias)
            if isinstance(head, NeckedHead):
                weight, bias = head.behind_neck(weight, bias)
            head.weight.add_(weight)
            head.bias.add_(bias)
