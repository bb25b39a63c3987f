"""PCaM (Zang et al., 2025): CDTrans on the foreground, which attention rollout finds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from pydantic import NonNegativeFloat
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from pcam.data.batches import Batch, RoundData, Task
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.data.views import within
from pcam.explanations import Figure, HeatMaps
from pcam.methods.base import Inference, both_domains
from pcam.methods.cdtrans import CDTrans, CDTransSettings, run_streams
from pcam.methods.parts.boxes import blank_outside, fade_unattended
from pcam.methods.parts.locator import CANVAS_SCALE, Locator, LocatorSettings, crop
from pcam.methods.parts.prototype_locator import PrototypeLocator
from pcam.methods.parts.rollout import (
    Form,
    focus_loss,
    likeness_received,
    patch_attention_received,
    rollouts,
)
from pcam.methods.parts.rollout_locator import RolloutLocator

_LOCATORS: dict[str, type[Locator]] = {"rollout": RolloutLocator, "prototypes": PrototypeLocator}


class PCaMSettings(LocatorSettings, CDTransSettings):
    crop: bool = True
    weigh_patches: bool = False
    """The paper's alternative to cropping: patches fade where the rollout is below its mean."""
    blank_background: bool = False
    """Another alternative: training hides what lies outside each box, and enlarges nothing."""
    focus_at_prediction: bool = False
    focus_weight: NonNegativeFloat = 1.0
    focus_form: Form = "contrast"


class PCaM(CDTrans):
    """Batches come cropped to the round's boxes, so a step costs what CDTrans's does."""

    Settings = PCaMSettings
    settings: PCaMSettings

    def __init__(self, vit: VisionTransformer, settings: PCaMSettings | None = None) -> None:
        super().__init__(vit, settings)
        self.locator = _LOCATORS[self.settings.locate_by](self.settings)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        self.locator.expect_weights(self.vit, [k for k in state_dict if k.startswith("locator.")])
        return super().load_state_dict(state_dict, *args, **kwargs)

    def forward(self, batch: Batch, progress: float | Tensor) -> dict[str, Tensor]:
        settings = self.settings
        images = self._blanked(self._weighed(both_domains(batch)))
        if not settings.focus_weight:
            return self.pair_losses(run_streams(self.vit, images), batch)
        streams = run_streams(self.vit, images, self._layer_map)
        focus = focus_loss(streams.maps, settings.focus_form)
        return self.pair_losses(streams, batch) | {"focus": settings.focus_weight * focus}

    @property
    def input_scale(self) -> int:
        return CANVAS_SCALE if self._predicts_on_crops else 1

    def infer(self, images: Tensor) -> Inference:
        if self._predicts_on_crops:
            return self.zoom_in(images)
        return super().infer(self._weighed(images) if self.settings.focus_at_prediction else images)

    def predict_domain(self, images: ImageSet, loader: Loader) -> Inference:
        if self._predicts_on_crops:
            return self.locator.zoom_domain(self.vit, images, loader)
        return super().predict_domain(images, loader)

    def zoom_in(self, canvas: Tensor, partners: Tensor | None = None) -> Inference:
        """Find a box, look again inside it, and classify the last crop."""
        return self._guide.zoom_in(self.vit, canvas, partners)

    def rollout_maps(self, images: Tensor, partners: Tensor | None = None) -> Tensor:
        """(B, 1, side, side) maps from 0 to 1."""
        return RolloutLocator(self.settings).maps(self.vit, images, partners)

    def prepare(self, task: Task, loader: Loader, given: RoundData) -> RoundData:
        located = self.locator.locate(self.vit, task, loader, given) if self.settings.crop else None
        if located is None:
            return super().prepare(task, loader, given)
        # Pairs made on whole images match backgrounds, so they are made again on the crops.
        boxed = RoundData(source_boxes=located.source.boxes, target_boxes=located.target.boxes)
        return self.first_round(boxed, task, loader, *located)

    def refresh(
        self, task: Task, loader: Loader, previous: RoundData, target: Inference
    ) -> RoundData:
        if previous.target_boxes is None:
            return super().refresh(task, loader, previous, target)
        if not self.locator.moves_boxes and not self.refreshes_pairs(task):
            return previous
        zoomed = target if self._predicts_on_crops else None
        source, target = self.locator.revisit(self.vit, task, loader, previous, zoomed)
        if self.locator.moves_boxes:
            previous = replace(previous, source_boxes=source.boxes, target_boxes=target.boxes)
        if not self.settings.refresh_pairs:
            return previous
        return self.paired(previous, task, loader, source, target)

    def explain(self, images: ImageSet, rows: Tensor, loader: Loader) -> list[Figure]:
        def trace(canvas: Tensor) -> list[Tensor]:
            boxes, maps = self._guide.zooms(self.vit, canvas)
            maps.append(self.rollout_maps(crop(self.vit, canvas, boxes[-1])))
            return [torch.stack(boxes, dim=1), torch.cat(maps, dim=1)]

        canvas = loader.views(images, scale=CANVAS_SCALE, rows=rows)
        boxes, maps = loader.scan(trace, canvas)
        note = (
            f"The image, each round's {self._guide.map_name} with the box found in it, and the "
            "last crop's rollout."
        )
        if not (self.settings.crop and self.locator.crops_target):
            note += " This model trained on whole images, so these boxes were not used."
        boxes = within(canvas.boxes[rows, None], boxes)
        return [HeatMaps("Where it looks", note, maps.numpy(), boxes.numpy())]

    @property
    def _predicts_on_crops(self) -> bool:
        settings = self.settings
        return settings.crop and settings.focus_at_prediction and self.locator.crops_target

    @property
    def _guide(self) -> Locator:
        """Where the locator leaves the target whole, the rollout can still show a box."""
        return self.locator if self.locator.crops_target else RolloutLocator(self.settings)

    def _layer_map(self, tokens: Tensor, query: Tensor, key: Tensor) -> Tensor:
        prefix = self.vit.num_prefix_tokens
        if self.settings.rollout_of == "tokens":
            return likeness_received(*tokens[:, prefix:].chunk(2))
        return patch_attention_received(query, key, prefix)

    def _blanked(self, pairs: Tensor) -> Tensor:
        if not self.settings.blank_background:
            return pairs
        with torch.no_grad():
            locator = RolloutLocator(self.settings)
            boxes, _ = locator.find(self.vit, pairs, pairs.roll(len(pairs) // 2, dims=0))
        return blank_outside(pairs, boxes)

    def _weighed(self, images: Tensor) -> Tensor:
        if not self.settings.weigh_patches:
            return images
        with torch.no_grad():
            rollout = rollouts(self.vit, images, None, self.settings.rollout_layers)[0]
        return fade_unattended(images, rollout)


METHOD = PCaM
