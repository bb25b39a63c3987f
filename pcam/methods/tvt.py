"""TVT (Yang et al., WACV 2023): the class token favours patches that could be either domain's."""

import math
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn import functional as F

from pcam.data.batches import Batch
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.explanations import Figure, HeatMaps
from pcam.methods.base import Inference, Method, MethodSettings, both_domains, whole_images
from pcam.methods.parts.adversarial import (
    Discriminator,
    domain_loss,
    reversal_strength,
    reverse_gradient,
    transferability,
)
from pcam.networks import blocks

TaskName = Annotated[str, Field(pattern=r"^[\w-]+ to [\w-]+$")]
LossWeights = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]
_WEIGHTS = ("domain_weight", "patch_weight", "clustering_weight")


def self_clustering_loss(logits: Tensor) -> Tensor:
    """The mean entropy, less the entropy of the mean prediction, in bits."""
    log_probabilities = logits.float().log_softmax(dim=1)
    log_mean = log_probabilities.logsumexp(dim=0) - math.log(len(logits))
    return _entropy(log_probabilities).mean() - _entropy(log_mean)


def _entropy(log_probabilities: Tensor) -> Tensor:
    return -(log_probabilities.exp() * log_probabilities).sum(dim=-1) / math.log(2)


class TVTSettings(MethodSettings):
    start: Literal["source", "pretrained"] = "pretrained"
    domain_weight: NonNegativeFloat = 0.1
    patch_weight: NonNegativeFloat = 0.1
    clustering_weight: NonNegativeFloat = 0.1
    task_weights: dict[TaskName, LossWeights] = Field(default_factory=dict)
    """The three weights above, for the tasks that have their own."""
    reversal_pace: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    """How fast the reversal rises for the domain discriminator, and for the patches'."""
    transferability_attention: bool = True
    discriminator_dropout: float = Field(default=0.5, ge=0, lt=1)

    def for_task(self, source: str, target: str) -> Self:
        own = self.task_weights.get(f"{source} to {target}", ())
        return self.model_copy(update=dict(zip(_WEIGHTS, own, strict=bool(own))))


class Top(NamedTuple):
    """What the last block gives. The patch discriminator's logits are (B, H, N)."""

    features: Tensor
    logits: Tensor
    patch_logits: Tensor


def transferability_maps(scores: np.ndarray, boxes: np.ndarray) -> HeatMaps:
    low, high = float(scores.min()), float(scores.max())
    note = (
        "Bright patches could be either domain's, and the class token favours them. Dark is "
        f"{low:.3f} and bright {high:.3f}, of at most 1."
    )
    return HeatMaps("Transferability", note, (scores - low) / max(high - low, 1e-9), boxes)


class TVT(Method):
    Settings = TVTSettings
    settings: TVTSettings

    def __init__(self, vit: VisionTransformer, settings: TVTSettings | None = None) -> None:
        super().__init__(vit, settings)
        head_width = blocks.attention_of(blocks.top_block(vit)).head_dim
        dropout = self.settings.discriminator_dropout
        self.patch_discriminator = Discriminator(head_width, head_width, dropout)
        self.domain_discriminator = Discriminator(
            vit.embed_dim, max(vit.embed_dim // 4, head_width), dropout
        )

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        of_domain, of_patches = self.reversal_strengths(progress)
        top = self.last_block(self.lower_blocks(both_domains(batch)), of_patches)
        return self.losses(top, batch, of_domain)

    def reversal_strengths(self, progress: float | Tensor) -> list[Tensor]:
        return [reversal_strength(pace * progress) for pace in self.settings.reversal_pace]

    def infer(self, images: Tensor) -> Inference:
        top = self.last_block(self.lower_blocks(images))
        return whole_images(top.features, top.logits)

    def explain(self, images: ImageSet, rows: Tensor, loader: Loader) -> list[Figure]:
        def scores(batch: Tensor) -> list[Tensor]:
            top = self.last_block(self.lower_blocks(batch))
            return [transferability(top.patch_logits).mean(dim=1)]

        views = loader.views(images, rows=rows)
        (found,) = loader.scan(scores, views)
        maps = found.unflatten(1, (1, *self.vit.patch_embed.grid_size)).numpy()
        return [transferability_maps(maps, views.boxes[rows, None].numpy())]

    def lower_blocks(self, images: Tensor) -> Tensor:
        tokens = blocks.embed(self.vit, images)
        for block in self.vit.blocks[:-1]:
            tokens = blocks.recomputed(self.vit, blocks.run_block, block, tokens)
        return tokens

    def last_block(
        self, tokens: Tensor, strength: Tensor | None = None, normed: Tensor | None = None
    ) -> Top:
        """Transferability-aware attention: softmax(q K' / sqrt(d)) * [1; C], not renormalised.

        `normed` stands in for the output of the block's first LayerNorm.
        """
        block, prefix = blocks.top_block(self.vit), self.vit.num_prefix_tokens
        normed = block.norm1(tokens) if normed is None else normed
        rows = blocks.readout_rows(self.vit)
        query, key, value, gate = blocks.project_normed(block, normed, rows)
        patch_keys = key[:, :, prefix:]
        if strength is not None:
            patch_keys = reverse_gradient(patch_keys, strength)
        patch_logits = self.patch_discriminator(patch_keys)
        weights = blocks.attention_logits(query, key).softmax(dim=-1)
        if self.settings.transferability_attention:
            scores = F.pad(transferability(patch_logits), (prefix, 0), value=1.0)
            weights = weights * scores[:, :, None]
        attended = blocks.attend_by(block, weights, value)
        features, logits = blocks.read_out(self.vit, blocks.complete(block, tokens, attended, gate))
        return Top(features, logits, patch_logits)

    def losses(self, top: Top, batch: Batch, strength: Tensor) -> dict[str, Tensor]:
        settings, sources = self.settings, len(batch.source)
        domain_logits = self.domain_discriminator(reverse_gradient(top.features, strength))
        return {
            "source": self.source_loss(top.logits[:sources], batch.source_labels),
            "domain": settings.domain_weight * domain_loss(domain_logits, sources),
            "patch": settings.patch_weight * domain_loss(top.patch_logits, sources),
            "clustering": settings.clustering_weight * self_clustering_loss(top.logits[sources:]),
        }


METHOD = TVT
