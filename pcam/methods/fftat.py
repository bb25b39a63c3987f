"""FFTAT (Yu et al., WACV 2025): TVT with a transferability graph and feature fusion."""

from functools import partial
from typing import Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveInt, model_validator
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn import functional as F

from pcam import ranks
from pcam.data.batches import Batch, RoundData, Task
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.explanations import Figure, Matrix
from pcam.labelling.refining import LabelSettings
from pcam.methods.base import Inference, both_domains
from pcam.methods.parts.adversarial import transferability
from pcam.methods.parts.guided_attention import (
    damped_block,
    guided_block,
    rescaled_graph,
    transferability_graph,
)
from pcam.methods.parts.target_labels import first_labels, next_labels
from pcam.methods.tvt import TVT, Top, TVTSettings
from pcam.networks import blocks
from pcam.settings import Fraction


class FFTATSettings(TVTSettings):
    graph: bool = True
    graph_form: Literal["paper", "program"] = "paper"
    """The authors' program takes the source alone, and applies its graph after the softmax."""
    graph_blocks: PositiveInt | None = None
    """How many of the blocks below the last the graph guides. The paper's is all."""
    fusion: Fraction = 1.0
    """The share of each loss taken on fused tokens, the rest on clean ones. The paper's is 1."""
    fusion_strength: Fraction = 1.0
    """How far a patch moves towards its fused value. The paper's is 1."""
    fuse_after_norm: bool = False
    """The authors' program fuses after the last block's first LayerNorm, and the paper before."""
    pseudo_label_weight: NonNegativeFloat = 0.0
    """Of a cross-entropy on the target's pseudo-labels. The paper has none."""
    pseudo_labels: LabelSettings = LabelSettings()

    @property
    def wants_teachers(self) -> bool:
        return bool(self.pseudo_label_weight) and self.pseudo_labels.with_teachers

    @model_validator(mode="after")
    def _check_start(self) -> Self:
        if self.pseudo_label_weight and self.start != "source":
            raise ValueError("pseudo-labels need a trained head. Set start to source.")
        return self


def fuse_patches(patches: Tensor) -> Tensor:
    """Section 3.4: of B images, each keeps 2/(B+1) of its patches and takes 1/(B+1) of the rest.

    `patches` is (B, N, D), all of one domain.
    """
    return (patches + patches.sum(dim=0)) / (len(patches) + 1)


class FFTAT(TVT):
    """Each training step updates the graph. Fusion happens in training alone."""

    Settings = FFTATSettings
    settings: FFTATSettings
    graph: Tensor

    def __init__(self, vit: VisionTransformer, settings: FFTATSettings | None = None) -> None:
        super().__init__(vit, settings)
        tokens = vit.num_prefix_tokens + vit.patch_embed.num_patches
        self.register_buffer("graph", torch.ones(tokens, tokens))

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        of_domain, of_patches = self.reversal_strengths(progress)
        images, sources = both_domains(batch), len(batch.source)
        if self.settings.graph and self.settings.graph_form == "program":
            of_source = self._passes(images[:sources], [sources], of_patches)
            self._learn_graph(of_source)  # which the target's pass then uses
            of_target = self._passes(images[sources:], [len(images) - sources], of_patches)
            passes = {fused: _joined(top, of_target[fused]) for fused, top in of_source.items()}
        else:
            passes = self._passes(images, [sources, len(images) - sources], of_patches)
            self._learn_graph(passes)
        shares = {False: 1 - self.settings.fusion, True: self.settings.fusion}
        parts = [(shares[k], self.losses(top, batch, of_domain)) for k, top in passes.items()]
        return {
            name: torch.stack([share * losses[name] for share, losses in parts]).sum()
            for name in parts[0][1]
        }

    def losses(self, top: Top, batch: Batch, strength: Tensor) -> dict[str, Tensor]:
        losses, weight = super().losses(top, batch, strength), self.settings.pseudo_label_weight
        if weight:
            if batch.pseudo_labels is None:
                raise ValueError("pseudo_label_weight needs pseudo-labels in each batch.")
            target = top.logits[len(batch.source) :]
            losses["target"] = weight * F.cross_entropy(target, batch.pseudo_labels)
        return losses

    def prepare(self, task: Task, loader: Loader, given: RoundData) -> RoundData:
        if not self.settings.pseudo_label_weight:
            return RoundData()
        return first_labels(self, task, loader, self.settings.pseudo_labels)

    def refresh(
        self, task: Task, loader: Loader, previous: RoundData, target: Inference
    ) -> RoundData:
        if not self.settings.pseudo_label_weight:
            return previous
        return next_labels(task, self.settings.pseudo_labels, previous, target)

    def lower_blocks(self, images: Tensor) -> Tensor:
        if not self.settings.graph:
            return super().lower_blocks(images)
        tokens, lower = blocks.embed(self.vit, images), list(self.vit.blocks)[:-1]
        first_guided = -(self.settings.graph_blocks or len(lower))
        for block in lower[:first_guided]:
            tokens = blocks.recomputed(self.vit, blocks.run_block, block, tokens)
        guided = partial(guided_block, flex=self.flex_attention)
        step = guided if self.settings.graph_form == "paper" else damped_block
        for block in lower[first_guided:]:
            tokens = blocks.recomputed(self.vit, step, block, tokens, self.graph)
        return tokens

    def explain(self, images: ImageSet, rows: Tensor, loader: Loader) -> list[Figure]:
        prefix, figures = self.vit.num_prefix_tokens, super().explain(images, rows, loader)
        if self.settings.graph:
            note = "It scales the attention between patches. At 1 it changes nothing."
            values = self.graph[prefix:, prefix:].cpu().numpy()
            axes = "patch asked, row by row", "patch asking"
            figures.append(Matrix("Transferability graph", note, values, "graph", *axes))
        return figures

    def _passes(self, images: Tensor, sizes: list[int], strength: Tensor) -> dict[bool, Top]:
        """By whether the patches were fused, with the clean first. `sizes` are the domains'."""
        tokens, passes = self.lower_blocks(images), {}
        if self.settings.fusion < 1:
            passes[False] = self.last_block(tokens, strength)
        if self.settings.fusion > 0:
            norm = blocks.top_block(self.vit).norm1
            after = self.settings.fuse_after_norm
            normed = self._fuse(norm(tokens), sizes) if after else norm(self._fuse(tokens, sizes))
            passes[True] = self.last_block(tokens, strength, normed)
        return passes

    def _fuse(self, tokens: Tensor, sizes: list[int]) -> Tensor:
        prefix = self.vit.num_prefix_tokens
        patches = tokens[:, prefix:]
        fused = torch.cat([fuse_patches(domain) for domain in patches.split(sizes)])
        fused = patches.lerp(fused.to(patches.dtype), self.settings.fusion_strength)
        return torch.cat([tokens[:, :prefix], fused], dim=1)

    def _learn_graph(self, passes: dict[bool, Top]) -> None:
        """It is replaced, not overwritten: the backward pass still needs this step's graph."""
        if not (self.training and self.settings.graph):
            return
        scores = transferability(next(iter(passes.values())).patch_logits)
        prefix = self.vit.num_prefix_tokens
        if self.settings.graph_form == "paper":
            self.graph = ranks.average(transferability_graph(scores, prefix))
        else:
            self.graph = rescaled_graph(ranks.average(scores.mean(dim=(0, 1))), prefix)


def _joined(source: Top, target: Top) -> Top:
    return Top(*map(torch.cat, zip(source, target, strict=True)))


METHOD = FFTAT
