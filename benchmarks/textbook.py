"""The methods as their papers lay them out, with the same gradients as ours."""

from collections.abc import Iterable
from typing import cast

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor
from torch.nn import functional as F

from pcam.data.batches import Batch
from pcam.methods.cdtrans import CDTrans, Streams
from pcam.methods.fftat import FFTAT
from pcam.methods.parts.adversarial import reversal_strength, reverse_gradient, transferability
from pcam.methods.parts.guided_attention import transferability_graph
from pcam.methods.parts.rollout import focus_loss
from pcam.methods.pcam import PCaM
from pcam.methods.tvt import Top
from pcam.networks import blocks


def three_streams(vit: VisionTransformer, batch: Batch, with_maps: bool) -> Streams:
    """Every token of every stream, through explicit attention matrices."""
    assert batch.target is not None
    source, target = blocks.embed(vit, batch.source), blocks.embed(vit, batch.target)
    fusion, maps, prefix = target, [], vit.num_prefix_tokens
    for block in cast(Iterable[Block], vit.blocks):
        ours, theirs = blocks.project(block, source), blocks.project(block, target)
        across = blocks.attention_logits(ours.query, theirs.key)
        if with_maps:
            maps.append(across[..., prefix:, prefix:].float().softmax(-1).sum(dim=2).mean(dim=1))
        fusion = blocks.complete(block, fusion, across.softmax(-1) @ theirs.value, ours.gate)
        source, target = (
            blocks.complete(block, tokens, _attention(part) @ part.value, part.gate)
            for tokens, part in ((source, ours), (target, theirs))
        )
    first, second, third = (blocks.read_out(vit, each)[1] for each in (source, target, fusion))
    return Streams(first, second, third, maps)


def _attention(part: blocks.Projection, graph: Tensor | None = None) -> Tensor:
    logits = blocks.attention_logits(part.query, part.key)
    return (logits if graph is None else logits * graph).softmax(dim=-1)


class TextbookCDTrans(CDTrans):
    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        return self.pair_losses(three_streams(self.vit, batch, with_maps=False), batch)


class TextbookPCaM(PCaM):
    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        streams = three_streams(self.vit, batch, with_maps=True)
        focus = self.settings.focus_weight * focus_loss(streams.maps, self.settings.focus_form)
        return self.pair_losses(streams, batch) | {"focus": focus}


class TextbookFFTAT(FFTAT):
    """A pass for each domain, fusion as a loop, and the whole last block."""

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        assert batch.target is not None
        strength = reversal_strength(progress)
        passes = [self._domain(images, strength) for images in (batch.source, batch.target)]
        top = Top(*map(torch.cat, zip(*passes, strict=True)))
        scores = transferability(top.patch_logits)
        self.graph = transferability_graph(scores, self.vit.num_prefix_tokens)
        return self.losses(top, batch, strength)

    def _domain(self, images: Tensor, strength: Tensor) -> Top:
        vit, prefix, count = self.vit, self.vit.num_prefix_tokens, len(images)
        tokens = blocks.embed(vit, images)
        for block in cast(Iterable[Block], vit.blocks[:-1]):
            part = blocks.project(block, tokens)
            attended = _attention(part, self.graph) @ part.value
            tokens = blocks.complete(block, tokens, attended, part.gate)
        patches = tokens[:, prefix:].unbind()
        fused = [
            sum(((1 + (i == j)) / (count + 1) * patches[j] for j in range(count)), torch.zeros(()))
            for i in range(count)
        ]
        tokens = torch.cat([tokens[:, :prefix], torch.stack(fused)], dim=1)
        block = blocks.top_block(vit)
        part = blocks.project(block, tokens)
        patch_logits = self.patch_discriminator(reverse_gradient(part.key[:, :, prefix:], strength))
        scores = F.pad(transferability(patch_logits), (prefix, 0), value=1.0)
        attended = (_attention(part) * scores[:, :, None]) @ part.value
        tokens = blocks.complete(block, tokens, attended, part.gate)
        return Top(*blocks.read_out(vit, tokens), patch_logits)


TEXTBOOK = {"cdtrans": TextbookCDTrans, "pcam": TextbookPCaM, "fftat": TextbookFFTAT}
