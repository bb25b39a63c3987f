"""A linear head on the object's patches, at several depths of the frozen backbone.

An encoder's final feature says what kind of picture it sees. Where all classes are one kind, as
cells are, it mostly tells backgrounds apart, and shape and texture survive only in earlier blocks.
"""

import math
from typing import Literal

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from pcam import ranks
from pcam.data.batches import RoundData, Task
from pcam.data.loading import Loader
from pcam.methods.base import Inference, Method, MethodSettings, whole_images
from pcam.pseudo_labels.few_labels import moments, standardised
from pcam.teachers.fusion import Evidence, fuse
from pcam.vit import blocks

_SIXTHS_OF_DEPTH = range(2, 7)
_BORDER_SHARE = 1 / 8
_NEAREST_IN_BORDER = 3
_CENTRAL_DEVIATION = 0.25  # of the side


class PatchProbeSettings(MethodSettings):
    start: Literal["source", "pretrained"] = "pretrained"


class PatchProbe(Method):
    Settings = PatchProbeSettings
    takes_steps = False
    border: Tensor
    centrality: Tensor
    mean: Tensor
    spread: Tensor
    left_out: Tensor
    """`Fusion.left_out`, or negative. It is a buffer so that a checkpoint keeps it."""

    def __init__(self, vit: VisionTransformer, settings: PatchProbeSettings | None = None) -> None:
        super().__init__(vit.requires_grad_(False), settings)
        self.depths = {math.ceil(len(vit.blocks) * each / 6) for each in _SIXTHS_OF_DEPTH}
        width = len(self.depths) * vit.embed_dim
        self.head = nn.Linear(width, vit.num_classes)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("left_out", torch.tensor(-1.0))
        side = vit.patch_embed.grid_size[0]
        self.register_buffer("border", _border(side), persistent=False)
        self.register_buffer("centrality", _centrality(side), persistent=False)

    def infer(self, images: Tensor) -> Inference:
        features = standardised(self.object_features(images), self.mean, self.spread)
        return whole_images(features, self.head(features).float())

    def object_features(self, images: Tensor) -> Tensor:
        """Each depth's mean patch, in which the central ones unlike the border count most."""
        tokens, layers = blocks.embed(self.vit, images), []
        for depth, block in enumerate(self.vit.blocks, start=1):
            tokens = block(tokens)
            if depth in self.depths:
                layers.append(self.vit.norm(tokens[:, self.vit.num_prefix_tokens :]).float())
        unit = F.normalize(layers[-1], dim=2)
        likeness = (unit @ unit[:, self.border].transpose(1, 2)).float()
        nearest = likeness.topk(min(_NEAREST_IN_BORDER, len(self.border))).values
        weights = (((1 - nearest.mean(dim=2)).square() + 1e-6) * self.centrality).unsqueeze(2)
        return (weights * torch.cat(layers, dim=2)).sum(dim=1) / weights.sum(dim=1)

    def prepare(self, task: Task, loader: Loader, given: RoundData) -> RoundData:
        """Each domain is standardised by itself, which takes away much of a change of style."""
        assert task.target is not None
        source, target = (
            loader.scan(lambda images: [self.object_features(images)], loader.views(each))[0]
            for each in (task.source, task.target)
        )
        hints = task.hints
        of_target = moments(target[hints.usable] if hints else target)
        joined = hints.from_target if hints else torch.zeros(len(source), dtype=torch.bool)
        source[joined] = standardised(source[joined], *of_target)
        if not joined.all():
            source[~joined] = standardised(source[~joined], *moments(source[~joined]))
        evidence = Evidence(source, standardised(target, *of_target), None)
        fusion = fuse([evidence], task.source_labels, hints)
        left_out = self.left_out if fusion.left_out is None else torch.tensor(fusion.left_out)
        own = (self.head.weight, self.head.bias, self.mean, self.spread, self.left_out)
        found = ranks.from_first((*fusion.adapted, *of_target, left_out.cpu()))
        for tensor, fitted in zip(own, found, strict=True):
            tensor.detach().copy_(fitted)
        return RoundData()

    def left_out_score(self) -> float | None:
        return None if self.left_out < 0 else float(self.left_out)


def _border(side: int) -> Tensor:
    """The numbers of the patches near the edge of a square grid."""
    width, outer = max(1, int(side * _BORDER_SHARE)), torch.ones(side, side, dtype=torch.bool)
    outer[width:-width, width:-width] = False
    return outer.flatten().nonzero()[:, 0]


def _centrality(side: int) -> Tensor:
    along = torch.exp(-((torch.linspace(-0.5, 0.5, side) / _CENTRAL_DEVIATION) ** 2) / 2)
    return along.outer(along).flatten()


METHOD = PatchProbe
