"""Finding the foreground by its likeness to the source's classes, in place of rollout.

Attention is drawn to whatever stands out, which may be the background. A patch that resembles a
source class, once the domain's average patch is taken away, is rarely background.
"""

from collections.abc import Iterable
from copy import deepcopy
from typing import cast

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional as F

from pcam.data.loading import Loader, Views
from pcam.methods.focus.boxes import scaled_maps
from pcam.methods.focus.rollout import attention_received
from pcam.vit import blocks
from pcam.vit.architecture import add_head


class Locator(nn.Module):
    """Holds a frozen copy of `vit`: tuning a ViT to classify spoils its patch tokens."""

    prototypes: Tensor
    centre: Tensor

    def __init__(self, vit: VisionTransformer, classes: int) -> None:
        super().__init__()
        self.vit, device = deepcopy(vit), next(vit.parameters()).device
        if vit.num_classes != classes:  # the head is unused, but a saved model has one this size
            add_head(self.vit, classes)
        self.vit.to(device).requires_grad_(False).eval()
        self.register_buffer("prototypes", torch.zeros(classes, vit.embed_dim, device=device))
        self.register_buffer("centre", torch.zeros(vit.embed_dim, device=device))

    def forward(self, images: Tensor) -> Tensor:
        return self.likeness(self.patches(images)[0])

    def patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Unit patch tokens (B, N, D), and the class token's last attention to them (B, N)."""
        vit, prefix = self.vit, self.vit.num_prefix_tokens
        tokens = blocks.embed(vit, images)
        for block in cast(Iterable[Block], vit.blocks):
            query, key, value, gate = blocks.project(block, tokens)
            tokens = blocks.complete(block, tokens, blocks.attend(block, query, key, value), gate)
        attention = attention_received(query[:, :, :1], key, prefix)
        return F.normalize(vit.norm(tokens)[:, prefix:], dim=-1), attention

    def likeness(self, patches: Tensor) -> Tensor:
        """Each patch's cosine to its nearest prototype, as (B, 1, side, side) maps from 0 to 1."""
        prototypes = F.normalize(self.prototypes - self.centre, dim=-1)
        return scaled_maps((F.normalize(patches - self.centre, dim=-1) @ prototypes.T).amax(dim=-1))

    def learn_classes(self, loader: Loader, views: Views, labels: Tensor) -> None:
        """A class's prototype is the mean of its images' patches, weighted by attention."""

        def pooled(images: Tensor) -> list[Tensor]:
            patches, attention = self.patches(images)
            return [(attention[..., None] * patches).sum(dim=1)]

        members = F.one_hot(labels, len(self.prototypes)).T.float()
        self.prototypes.copy_(F.normalize(members, p=1, dim=1) @ loader.scan(pooled, views)[0])

    def learn_domain(self, loader: Loader, views: Views) -> Tensor:
        """Centre on a sample of a domain, and return the sample's maps."""
        (patches,) = loader.scan(lambda images: self.patches(images)[:1], views)
        self.centre.copy_(patches.mean(dim=(0, 1)))
        return self.likeness(patches.to(self.centre.device))
