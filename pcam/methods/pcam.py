"""PCaM (Zang et al., 2025): CDTrans on the foreground, which attention rollout finds."""

from functools import partial
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from pcam.data.batches import Batch, Curriculum, Task
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader, Views
from pcam.data.views import within
from pcam.methods.base import Outlook, both_domains, whole_boxes
from pcam.methods.cdtrans import CDTrans, CDTransSettings, run_streams
from pcam.methods.focus.boxes import (
    bounding_boxes,
    crop_and_resize,
    heaviest_region,
    scaled_maps,
    widen,
)
from pcam.methods.focus.loss import Form, focus_loss
from pcam.methods.focus.rollout import attention_received, cross_rollout, self_rollout
from pcam.pairing.neighbours import find_neighbours
from pcam.vit.blocks import run_vit

# Crops are cut from an image this many times the ViT's size, so that they gain real detail.
_CANVAS_SCALE = 3


class PCaMSettings(CDTransSettings):
    crop: bool = True
    rollout: Literal["self", "cross", "both"] = "both"
    rollout_layers: PositiveInt | None = None
    """How many of the last layers the rollout sums. The paper's is all."""
    box_threshold: float = Field(default=0.3, ge=0, lt=1)
    """On the rollout scaled from 0 to 1."""
    box_margin: NonNegativeFloat = 0.0
    min_box_side: float = Field(default=0.5, gt=0, le=1)
    """The least share of a side that one zoom keeps."""
    zooms: int = Field(default=2, ge=1, le=8)
    """How often the box is sought, each time within the last."""
    refresh_boxes: bool = True
    focus_at_prediction: bool = False
    focus_weight: NonNegativeFloat = 1.0
    focus_form: Form = "contrast"


class PCaM(CDTrans):
    """Batches come cropped to the curriculum's boxes, so a step costs what CDTrans's does."""

    Settings = PCaMSettings
    settings: PCaMSettings

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        settings = self.settings
        if not settings.focus_weight:
            return super().forward(batch, progress)
        streams = run_streams(self.vit, both_domains(batch), self._layer_map)
        focus = focus_loss(streams.maps, settings.focus_form)
        return self.pair_losses(streams, batch) | {"focus": settings.focus_weight * focus}

    @property
    def input_scale(self) -> int:
        return _CANVAS_SCALE if self._predicts_on_crops else 1

    def infer(self, images: Tensor) -> Outlook:
        return self.zoom_in(images) if self._predicts_on_crops else super().infer(images)

    def zoom_in(self, canvas: Tensor, partners: Tensor | None = None) -> Outlook:
        """Find a box, look again inside it, and classify the last crop.

        Without `partners` from the other domain, the class token's own attention guides.
        """
        size, boxes = self.vit.patch_embed.img_size[0], whole_boxes(canvas)
        for _ in range(self.settings.zooms):
            maps = self.rollout_maps(crop_and_resize(canvas, boxes, size), partners)
            boxes = within(boxes, self._boxes(maps))
        return Outlook(*run_vit(self.vit, crop_and_resize(canvas, boxes, size)), boxes)

    def rollout_maps(self, images: Tensor, partners: Tensor | None = None) -> Tensor:
        """(B, 1, side, side) maps from 0 to 1."""
        kind = "self" if partners is None else self.settings.rollout
        layers, rollouts = self.settings.rollout_layers, []
        if kind != "cross":
            rollouts.append(self_rollout(self.vit, images, layers)[2])
        if kind != "self" and partners is not None:
            rollouts.append(cross_rollout(self.vit, torch.cat([partners, images]), layers))
        return scaled_maps(torch.stack([r / r.sum(dim=1, keepdim=True) for r in rollouts]).sum(0))

    def prepare(self, task: Task, loader: Loader, given: Curriculum) -> Curriculum:
        if not self.settings.crop:
            return super().prepare(task, loader, given)
        # Pairs made on whole images match backgrounds, so they are made again on the crops.
        source, target = self._focus_domains(task, loader, given)
        boxed = Curriculum(source_boxes=source.boxes, target_boxes=target.boxes)
        return self.paired(boxed, task, source, target)

    def refresh(
        self, task: Task, loader: Loader, previous: Curriculum, target: Outlook
    ) -> Curriculum:
        settings = self.settings
        if not settings.crop:
            return super().refresh(task, loader, previous, target)
        if settings.refresh_boxes:
            if self._predicts_on_crops and settings.rollout == "self":
                source = self._focus(task.source, loader)
            else:
                source, target = self._focus_domains(task, loader, previous)
        elif settings.refresh_pairs:
            source, target = self._look_within(task, loader, previous)
        else:
            return previous
        boxed = Curriculum(previous.pairs, previous.pseudo_labels, source.boxes, target.boxes)
        return self.paired(boxed, task, source, target) if settings.refresh_pairs else boxed

    @property
    def _predicts_on_crops(self) -> bool:
        return self.settings.crop and self.settings.focus_at_prediction

    def _layer_map(self, source_queries: Tensor, target_keys: Tensor) -> Tensor:
        prefix = self.vit.num_prefix_tokens
        return attention_received(source_queries[:, :, prefix:], target_keys, prefix)

    def _boxes(self, maps: Tensor) -> Tensor:
        settings = self.settings
        region = heaviest_region(maps, maps > settings.box_threshold)
        return widen(bounding_boxes(region), settings.box_margin, settings.min_box_side)

    def _focus_domains(
        self, task: Task, loader: Loader, previous: Curriculum
    ) -> tuple[Outlook, Outlook]:
        """Boxes are sought afresh from the whole image, so that they cannot dwindle."""
        assert task.target is not None
        if self.settings.rollout == "self":
            return self._focus(task.source, loader), self._focus(task.target, loader)
        source, target = self._look_within(task, loader, previous)
        nearest, size = find_neighbours(source.features, target.features), loader.preprocessing.size
        of_source = Views(task.target, target.boxes, size, nearest.of_source)
        of_target = Views(task.source, source.boxes, size, nearest.of_target)
        return self._focus(task.source, loader, of_source), self._focus(
            task.target, loader, of_target
        )

    def _focus(self, images: ImageSet, loader: Loader, *partners: Views) -> Outlook:
        canvas = loader.views(images, scale=_CANVAS_SCALE)
        features, logits, boxes = loader.scan(self.zoom_in, canvas, *partners)
        return Outlook(features, logits, within(canvas.boxes, boxes))

    def _look_within(
        self, task: Task, loader: Loader, curriculum: Curriculum
    ) -> tuple[Outlook, Outlook]:
        assert task.target is not None

        def look(views: Views) -> Outlook:
            features, logits = loader.scan(partial(run_vit, self.vit), views)
            return Outlook(features, logits, views.boxes)

        source = look(loader.views(task.source, curriculum.source_boxes))
        return source, look(loader.views(task.target, curriculum.target_boxes))


METHOD = PCaM
