"""PCaM (Zang et al., 2025): CDTrans on the foreground, which attention rollout finds."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from pcam.data.batches import Batch, Curriculum, Task, sample
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader, Views
from pcam.data.views import box_area, within
from pcam.methods.base import Outlook, both_domains, look, whole_boxes
from pcam.methods.cdtrans import CDTrans, CDTransSettings, run_streams
from pcam.methods.focus.boxes import (
    bounding_boxes,
    crop_and_resize,
    fade_unattended,
    heaviest_region,
    scaled_maps,
    widen,
)
from pcam.methods.focus.locator import Locator
from pcam.methods.focus.loss import Form, focus_loss
from pcam.methods.focus.rollout import patch_attention_received, rollouts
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
    weigh_patches: bool = False
    """The paper's alternative to cropping: patches fade where the rollout is below its mean."""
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
        self._located: tuple[ImageSet, Locator, Tensor] | None = None

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """A model has a locator only if `prepare` found that its target needs one."""
        located = "locator.centre" in state_dict
        self.locator = Locator(self.vit, self.vit.num_classes) if located else None
        return super().load_state_dict(state_dict, *args, **kwargs)

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        settings = self.settings
        images = self._weighed(both_domains(batch))
        if not settings.focus_weight:
            return self.pair_losses(run_streams(self.vit, images), batch)
        layer_map = partial(patch_attention_received, prefix=self.vit.num_prefix_tokens)
        streams = run_streams(self.vit, images, layer_map)
        focus = focus_loss(streams.maps, settings.focus_form)
        return self.pair_losses(streams, batch) | {"focus": settings.focus_weight * focus}

    @property
    def input_scale(self) -> int:
        return _CANVAS_SCALE if self._predicts_on_crops else 1

    def infer(self, images: Tensor) -> Outlook:
        if self._predicts_on_crops:
            return self.zoom_in(images)
        return super().infer(self._weighed(images) if self.settings.focus_at_prediction else images)

    def survey(self, images: ImageSet, loader: Loader) -> Outlook:
        return (
            self._focus(images, loader)
            if self._predicts_on_crops
            else super().survey(images, loader)
        )

    def explain(self, images: ImageSet, rows: Tensor, loader: Loader) -> dict[str, Tensor]:
        """What each zoom saw and its map, then the last crop and its rollout."""

        def trace(canvas: Tensor) -> list[Tensor]:
            boxes, maps = self._zooms(canvas)
            maps.append(self.rollout_maps(self._crop(canvas, boxes[-1])))
            return [torch.stack(boxes, dim=1), torch.cat(maps, dim=1)]

        canvas = loader.views(images, scale=_CANVAS_SCALE, rows=rows)
        boxes, maps = loader.scan(trace, canvas)
        return {"zoom_boxes": within(canvas.boxes[rows, None], boxes), "zoom_maps": maps}

    def zoom_in(self, canvas: Tensor, partners: Tensor | None = None) -> Outlook:
        """Find a box, look again inside it, and classify the last crop.

        Without a locator, or `partners` from the other domain, the class token's attention guides.
        """
        return self._classify(canvas, self._zooms(canvas, partners)[0][-1])

    def rollout_maps(self, images: Tensor, partners: Tensor | None = None) -> Tensor:
        """(B, 1, side, side) maps from 0 to 1."""
        kind, layers = self.settings.rollout, self.settings.rollout_layers
        found = rollouts(self.vit, images, None if kind == "self" else partners, layers)
        found = found[-1:] if kind == "cross" else found
        return scaled_maps((found / found.sum(dim=2, keepdim=True)).sum(dim=0))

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

    def _zooms(
        self, canvas: Tensor, partners: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The boxes from the whole image to the last, and the map that gave each next one."""
        boxes, maps = [whole_boxes(canvas)], []
        for _ in range(self.settings.zooms):
            crops = self._crop(canvas, boxes[-1])
            maps.append(self.locator(crops) if self.locator else self.rollout_maps(crops, partners))
            boxes.append(within(boxes[-1], self._boxes(maps[-1])))
        return boxes, maps

    def _crop(self, canvas: Tensor, boxes: Tensor) -> Tensor:
        return crop_and_resize(canvas, boxes, self.vit.patch_embed.img_size[0])

    def _classify(self, canvas: Tensor, boxes: Tensor) -> Outlook:
        return Outlook(*run_vit(self.vit, self._crop(canvas, boxes)), boxes)

    def _weighed(self, images: Tensor) -> Tensor:
        if not self.settings.weigh_patches:
            return images
        with torch.no_grad():
            rollout = rollouts(self.vit, images, None, self.settings.rollout_layers)[0]
        return fade_unattended(images, rollout)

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
        source = self._look(loader, task.source, previous.source_boxes)
        target = self._look(loader, task.target, previous.target_boxes)
        nearest, size = find_neighbours(source.features, target.features), loader.preprocessing.size
        of_source = Views(task.target, target.boxes, size, nearest.of_source)
        of_target = Views(task.source, source.boxes, size, nearest.of_target)
        return self._focus(task.source, loader, of_source), self._focus(
            task.target, loader, of_target
        )

    def _focus(self, images: ImageSet, loader: Loader, *partners: Views) -> Outlook:
        canvas = loader.views(images, scale=_CANVAS_SCALE)
        if self.locator is None:
            return look(loader, self.zoom_in, canvas, *partners)
        # A locator is frozen, so the boxes of a domain are sought once.
        if self._located is None or self._located[:2] != (images, self.locator):
            (boxes,) = loader.scan(lambda batch: self._zooms(batch)[0][-1:], canvas)
            self._located = images, self.locator, boxes
        return look(loader, self._classify, canvas, self._located[2])

    def _locate_domains(self, task: Task, loader: Loader) -> tuple[Outlook, Outlook] | None:
        """Focus each domain whose objects are small. None if neither's are."""
        assert task.target is not None
        vit = vet(task.pretrained()) if task.pretrained else self.vit
        locator = Locator(vit, self.vit.num_classes).to(loader.device)
        labels = task.source_labels
        members = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
        rows = torch.cat([sample(each, _SAMPLE_OF_A_CLASS) for each in members])
        locator.learn_classes(loader, loader.views(task.source, rows=rows), labels[rows])
        focused = []
        for name, images in (("source", task.source), ("target", task.target)):
            rows = sample(torch.arange(len(images)), _SAMPLE_OF_A_DOMAIN)
            maps = locator.learn_domain(loader, loader.views(images, rows=rows))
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

    def _look(self, loader: Loader, images: ImageSet, boxes: Tensor | None = None) -> Outlook:
        return look(loader, super().infer, loader.views(images, boxes))


METHOD = PCaM
