"""A linear head on the object's patches, at several depths of the frozen backbone."""

from typing import Literal

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from pcam import ranks
from pcam.data.batches import RoundData, Task
from pcam.data.loading import Loader
from pcam.labelling.linear import EncoderFeatures, moments, standardised
from pcam.labelling.teacher_head import fit_heads
from pcam.methods.base import Inference, Method, MethodSettings, whole_images
from pcam.networks import blocks
from pcam.networks.object_patches import ObjectPooling


class PatchProbeSettings(MethodSettings):
    start: Literal["source", "pretrained"] = "pretrained"


class PatchProbe(Method):
    Settings = PatchProbeSettings
    takes_steps = False
    mean: Tensor
    spread: Tensor
    left_out: Tensor
    """`FittedHeads.left_out`, or negative. It is a buffer so that a checkpoint keeps it."""

    def __init__(self, vit: VisionTransformer, settings: PatchProbeSettings | None = None) -> None:
        super().__init__(vit.requires_grad_(False), settings)
        self.pooling = ObjectPooling(len(vit.blocks), vit.patch_embed.grid_size[0])
        width = len(self.pooling.depths) * vit.embed_dim
        self.head = nn.Linear(width, vit.num_classes)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("left_out", torch.tensor(-1.0))

    def infer(self, images: Tensor) -> Inference:
        features = standardised(self.object_features(images), self.mean, self.spread)
        return whole_images(features, self.head(features).float())

    def object_features(self, images: Tensor) -> Tensor:
        tokens, layers = blocks.embed(self.vit, images), []
        for depth, block in enumerate(self.vit.blocks, start=1):
            tokens = block(tokens)
            if depth in self.pooling.depths:
                layers.append(self.vit.norm(tokens))
        return self.pooling(layers)

    def prepare(self, task: Task, loader: Loader, given: RoundData) -> RoundData:
        """Each domain is standardised by itself, which takes away much of a change of style."""
        source, target = (
            loader.scan(lambda images: [self.object_features(images)], loader.views(each))[0]
            for each in (task.source, task.target)
        )
        table = task.table
        of_target, theirs = moments(target[table.adapted_on]), source[table.source_rows]
        source = standardised(source, *of_target)
        if table.given_rows.start:
            source[table.source_rows] = standardised(theirs, *moments(theirs))
        heads = fit_heads([EncoderFeatures(source, standardised(target, *of_target))], table)
        left_out = self.left_out if heads.left_out is None else torch.tensor(heads.left_out)
        own = (self.head.weight, self.head.bias, self.mean, self.spread, self.left_out)
        found = ranks.from_first((*heads.adapted, *of_target, left_out.cpu()))
        for tensor, fitted in zip(own, found, strict=True):
            tensor.detach().copy_(fitted)
        return RoundData()

    def left_out_score(self) -> float | None:
        return None if self.left_out < 0 else float(self.left_out)


METHOD = PatchProbe
