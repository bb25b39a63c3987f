"""FFTAT (Yu et al., WACV 2025): TVT with a transferability graph and feature fusion."""

from typing import Self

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
from pcam.methods.parts.guided_attention import guided_block
from pcam.methods.parts.target_labels import first_labels, next_labels
from pcam.methods.tvt import TVT, Top, TVTSettings
from pcam.networks import blocks
from pcam.settings import Fraction


class FFTATSettings(TVTSettings):
    graph: bool = True
    graph_blocks: PositiveInt | None = None
    """How many of the blocks below the last the graph guides. The paper's is all."""
    fusion: Fraction = 1.0
    """The share of each loss taken on fused tokens, the rest on clean ones. The paper's is 1."""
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


def transferability_graph(scores: Tensor, prefix: int) -> Tensor:
    """The mean of C'C over images and heads, bordered with ones for the prefix tokens.

    `scores` is (B, H, N); the graph is (T, T).
    """
    rows = scores.flatten(0, 1)
    kind = rows.device.type
    with torch.autocast(kind if torch.amp.is_autocast_available(kind) else "cpu", enabled=False):
        return F.pad(rows.T @ rows / len(rows), (prefix, 0, prefix, 0), value=1.0)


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
        (of_domain, of_patches), fusion = self.reversal_strengths(progress), self.settings.fusion
        tokens = self.lower_blocks(both_domains(batch))
        passes = []
        if fusion < 1:
            passes.append((1 - fusion, self.last_block(tokens, of_patches)))
        if fusion > 0:
            passes.append((fusion, self.last_block(self._fuse(tokens, batch), of_patches)))
        if self.training and self.settings.graph:
            scores = transferability(passes[0][1].patch_logits)
            # Replaced, not overwritten: the backward pass still needs this step's graph.
            self.graph = ranks.average(transferability_graph(scores, self.vit.num_prefix_tokens))
        parts = [(share, self.losses(top, batch, of_domain)) for share, top in passes]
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
        for block in lower[first_guided:]:
            tokens = blocks.recomputed(
                self.vit, guided_block, block, tokens, self.graph, self.flex_attention
            )
        return tokens

    def explain(self, images: ImageSet, rows: Tensor, loader: Loader) -> list[Figure]:
        prefix, figures = self.vit.num_prefix_tokens, super().explain(images, rows, loader)
        if self.settings.graph:
            note = "It multiplies the attention logits between patches. At 1 it changes nothing."
            values = self.graph[prefix:, prefix:].cpu().numpy()
            axes = "patch asked, row by row", "patch asking"
            figures.append(Matrix("Transferability graph", note, values, "graph", *axes))
        return figures

    def _fuse(self, tokens: Tensor, batch: Batch) -> Tensor:
        prefix = self.vit.num_prefix_tokens
        domains = tokens[:, prefix:].tensor_split([len(batch.source)])
        return torch.cat([tokens[:, :prefix], torch.cat([fuse_patches(d) for d in domains])], dim=1)


METHOD = FFTAT
