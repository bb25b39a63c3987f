"""PCaM (Zang et al., 2025): CDTrans on the foreground, which attention rollout finds."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from pcam.data.batches import Batch, Curriculum, Task
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader, Views
from pcam.data.views import box_area, within
from pcam.methods.base import Outlook, both_domains, whole_boxes
from pcam.methods.cdtrans import CDTrans, CDTransSettings, run_streams
from pcam.methods.focus.boxes import (
    bounding_boxes,
    crop_and_resize,
    heaviest_region,
    scaled_maps,
    widen,
)
from pcam.methods.focus.locator import Locator
from pcam.methods.focus.loss import Form, focus_loss
from pcam.methods.focus.rollout import attention_received, cross_rollout, self_rollout
from pcam.pairing.neighbours import find_neighbours
from pcam.vit.architecture import vet
from pcam.vit.blocks import run_vit

# Crops are cut from an image this many times the ViT's size, so that they gain real detail.
_CANVAS_SCALE = 3
_SAMPLE_OF_A_CLASS = 32
_SAMPLE_OF_A_DOMAIN = 128

log = logging.getLogger(__name__)


class PCaMSettings(CDTransSettings):
    crop: bool = True
    locate_by: Literal["rollout", "prototypes"] = "rollout"
    crop_below: float = Field(default=0.45, gt=0, le=1)
    """With prototypes, a domain is cropped only if its median first box is this small."""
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

    def __init__(self, vit: VisionTransformer, settings: PCaMSettings | None = None) -> None:
        super().__init__(vit, settings)
        self.locator: Locator | None = None

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """A model has a locator only if `prepare` found that its target needs one."""
        located = "locator.centre" in state_dict
        self.locator = Locator(self.vit, self.vit.num_classes) if located else None
        return super().load_state_dict(state_dict, *args, **kwargs)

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

        Without a locator, or `partners` from the other domain, the class token's attention guides.
        """
        size, boxes = self.vit.patch_embed.img_size[0], whole_boxes(canvas)
        for _ in range(self.settings.zooms):
            crops = crop_and_resize(canvas, boxes, size)
            maps = self.locator(crops) if self.locator else self.rollout_maps(crops, partners)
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
        if self.settings.locate_by == "rollout":
            source, target = self._focus_domains(task, loader, given)
        elif located := self._locate_domains(task, loader):
            source, target = located
        else:
            return super().prepare(task, loader, given)
        # Pairs made on whole images match backgrounds, so they are made again on the crops.
        boxed = Curriculum(source_boxes=source.boxes, target_boxes=target.boxes)
        return self.paired(boxed, task, loader, source, target)

    def refresh(
        self, task: Task, loader: Loader, previous: Curriculum, target: Outlook
    ) -> Curriculum:
        settings = self.settings
        if previous.target_boxes is None:
            return super().refresh(task, loader, previous, target)
        # A locator is frozen, so its boxes would come out the same.
        if settings.refresh_boxes and settings.locate_by == "rollout":
            if self._predicts_on_crops and settings.rollout == "self":
                source = self._focus(task.source, loader)
            else:
                source, target = self._focus_domains(task, loader, previous)
            previous = Curriculum(
                previous.pairs, previous.pseudo_labels, source.boxes, target.boxes
            )
        elif settings.refresh_pairs:
            assert task.target is not None
            source = self._look(loader, task.source, previous.source_boxes)
            if not (self._predicts_on_crops and self.locator):
                target = self._look(loader, task.target, previous.target_boxes)
        if not settings.refresh_pairs:
            return previous
        return self.paired(previous, task, loader, source, target)

    @property
    def _predicts_on_crops(self) -> bool:
        settings = self.settings
        locates = settings.locate_by == "rollout" or self.locator is not None
        return settings.crop and settings.focus_at_prediction and locates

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

    def _locate_domains(self, task: Task, loader: Loader) -> tuple[Outlook, Outlook] | None:
        """Focus each domain whose objects are small. None if neither's are."""
        assert task.target is not None
        locator = Locator(vet(task.pretrained or self.vit), self.vit.num_classes).to(loader.device)
        labels = task.source_labels
        members = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
        rows = torch.cat([_sample(each, _SAMPLE_OF_A_CLASS) for each in members])
        locator.learn_classes(
            loader, replace(loader.views(task.source), indices=rows), labels[rows]
        )
        focused = []
        for name, images in (("source", task.source), ("target", task.target)):
            rows = _sample(torch.arange(len(images)), _SAMPLE_OF_A_DOMAIN)
            maps = locator.learn_domain(loader, replace(loader.views(images), indices=rows))
            area = box_area(self._boxes(maps)).median().item()
            self.locator = locator if area <= self.settings.crop_below else None
            verdict = "cropped" if self.locator else "left whole"
            log.info(
                "Objects fill %.0f%% of the %s's images, which are %s.", 100 * area, name, verdict
            )
            focused.append(self._focus(images, loader) if self.locator else None)
        source, target = focused
        if source is None and target is None:
            return None
        return source or self._look(loader, task.source), target or self._look(loader, task.target)

    def _look_within(
        self, task: Task, loader: Loader, curriculum: Curriculum
    ) -> tuple[Outlook, Outlook]:
        assert task.target is not None
        source = self._look(loader, task.source, curriculum.source_boxes)
        return source, self._look(loader, task.target, curriculum.target_boxes)

    def _look(self, loader: Loader, images: ImageSet, boxes: Tensor | None = None) -> Outlook:
        views = loader.views(images, boxes)
        features, logits = loader.scan(partial(run_vit, self.vit), views)
        return Outlook(features, logits, views.boxes)


def _sample(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]


METHOD = PCaM
