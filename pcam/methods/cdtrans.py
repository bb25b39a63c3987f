"""CDTrans (Xu et al., ICLR 2022): a fusion stream across a pair teaches the target stream."""

from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar, NamedTuple

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor
from torch.nn import functional as F

from pcam.data.batches import Batch, RoundData, Task
from pcam.data.loading import Loader
from pcam.methods.base import Inference, Method, both_domains
from pcam.methods.parts.paired import PairedSettings
from pcam.methods.parts.target_labels import own_view, renewed, start_head
from pcam.networks import blocks
from pcam.networks.architecture import NeckedHead
from pcam.pairing import make_pairs

MapMaker = Callable[[Tensor, Tensor, Tensor], Tensor]


class CDTransSettings(PairedSettings):
    target_weight: NonNegativeFloat = 1.0
    distillation_weight: NonNegativeFloat = 1.0
    temperature: PositiveFloat = 1.0
    refresh_pairs: bool = True


class Streams(NamedTuple):
    """The logits of the three streams, and each layer's map if any were asked for."""

    source: Tensor
    target: Tensor
    fusion: Tensor
    maps: list[Tensor]


def run_streams(vit: VisionTransformer, pairs: Tensor, make_map: MapMaker | None = None) -> Streams:
    """Run source images, then as many target images, and the fusion stream between them.

    The fusion stream adds attention of source queries on target keys and values. It supplies
    none of these itself, so its tokens never interact, and only the rows that the head reads
    are computed. `make_map(both domains' tokens, source queries, target keys)` sees each layer.
    """
    count, rows = len(pairs) // 2, blocks.readout_rows(vit)

    def step(block: Block, tokens: Tensor, fusion: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        last = block is vit.blocks[-1]
        query, key, value, gate = blocks.project(
            block, tokens, rows if last and make_map is None else None
        )
        asking, asked = query[:count], key[count:]  # sliced once: each slice's gradient is a copy
        layer_map = None if make_map is None else make_map(tokens, asking, asked)
        crossed = blocks.attend(block, asking[:, :, :rows], asked, value[count:])
        fusion_gate = None if gate is None else gate[:count, :rows]
        fusion = blocks.complete(block, fusion, crossed, fusion_gate)
        if last:
            query, gate = query[:, :, :rows], None if gate is None else gate[:, :rows]
        tokens = blocks.complete(block, tokens, blocks.attend(block, query, key, value), gate)
        return tokens, fusion, layer_map

    tokens = blocks.embed(vit, pairs)
    fusion, maps = tokens[count:, :rows], []
    for block in vit.blocks:
        tokens, fusion, layer_map = blocks.recomputed(vit, step, block, tokens, fusion)
        if layer_map is not None:
            maps.append(layer_map)
    streams = (*tokens.chunk(2), fusion)
    if isinstance(vit.head, NeckedHead):  # which normalises each stream by its own statistics
        first, second, third = (blocks.read_out(vit, each)[1] for each in streams)
    else:
        first, second, third = blocks.read_out(vit, torch.cat(streams))[1].chunk(3)
    return Streams(first, second, third, maps)


def distillation_loss(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Cross-entropy against the teacher's softmax, which CDTrans does not detach."""
    return F.cross_entropy(student / temperature, (teacher / temperature).softmax(dim=1))


class CDTrans(Method):
    """Rows of a batch are pairs, and it needs `pseudo_labels`."""

    Settings: ClassVar[type[CDTransSettings]] = CDTransSettings
    settings: CDTransSettings

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        return self.pair_losses(run_streams(self.vit, both_domains(batch)), batch)

    def pair_losses(self, streams: Streams, batch: Batch) -> dict[str, Tensor]:
        """PCaM, Eq. 12-14."""
        if batch.pseudo_labels is None:
            raise ValueError("This method needs the target's pseudo-labels in each batch.")
        settings = self.settings
        losses = {"source": self.source_loss(streams.source, batch.source_labels)}
        if settings.target_weight:
            loss = F.cross_entropy(streams.target, batch.pseudo_labels)
            losses["target"] = settings.target_weight * loss
        if settings.distillation_weight:
            loss = distillation_loss(streams.target, streams.fusion, settings.temperature)
            losses["distillation"] = settings.distillation_weight * loss
        return losses

    def prepare(self, task: Task, loader: Loader, given: RoundData) -> RoundData:
        if given.pairs is not None and (task.renews_labels or not task.teachers):
            return given
        source, target = (self.predict_domain(each, loader) for each in (task.source, task.target))
        return self.first_round(given, task, loader, source, target)

    def first_round(
        self, given: RoundData, task: Task, loader: Loader, source: Inference, target: Inference
    ) -> RoundData:
        first = self.paired(given, task, loader, source, target) if given.pairs is None else given
        if task.teachers and not task.renews_labels and first.pseudo_labels is not None:
            start_head(self.vit, task.table, source, target, first.pseudo_labels)
        return first

    def refresh(
        self, task: Task, loader: Loader, previous: RoundData, target: Inference
    ) -> RoundData:
        if not self.refreshes_pairs(task):
            return previous
        source = None if task.teachers else self.predict_domain(task.source, loader)
        return self.paired(previous, task, loader, source, target)

    def refreshes_pairs(self, task: Task) -> bool:
        return self.settings.refresh_pairs and (task.renews_labels or not task.teachers)

    def paired(
        self,
        round_data: RoundData,
        task: Task,
        loader: Loader,
        source: Inference | None,
        target: Inference,
    ) -> RoundData:
        """With teachers, pairs are found in their features, and `source` is not needed."""
        settings = self.settings.pairing
        if task.teachers:
            features, seen = task.teachers(round_data.source_boxes, round_data.target_boxes)
            seen = (
                renewed(seen, target)
                if task.renews_labels and round_data.pairs is not None
                else seen
            )
        else:
            assert source is not None
            features = source.features
            seen = own_view(task, settings, target, round_data.target_boxes)
        pairing = make_pairs(features, seen, task.table, settings)
        return replace(round_data, pairs=pairing.pairs, pseudo_labels=pairing.pseudo_labels)


METHOD = CDTrans
