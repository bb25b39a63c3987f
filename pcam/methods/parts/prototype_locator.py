"""Finding the object by its likeness to the source's classes, in place of rollout.

Attention is drawn to whatever stands out, which may be the background. A patch that resembles a
source class, once the domain's average patch is taken away, is rarely background.
"""

import logging
from collections.abc import Collection, Iterable
from copy import deepcopy
from functools import partial
from typing import cast

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor
from torch.nn import functional as F

from pcam.data.batches import RoundData, Task, sample, sample_of_classes
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader, Views
from pcam.data.views import box_area
from pcam.methods.base import Inference, infer_views
from pcam.methods.parts.boxes import scaled_maps
from pcam.methods.parts.locator import (
    CANVAS_SCALE,
    Located,
    Locator,
    LocatorSettings,
    classify_crops,
    infer_within,
)
from pcam.methods.parts.rollout import attention_received
from pcam.networks import blocks
from pcam.networks.architecture import NeckedHead, add_head, check_supported

_SAMPLE_OF_A_CLASS = 32
_SAMPLE_OF_A_DOMAIN = 128

log = logging.getLogger(__name__)


class PrototypeLocator(Locator):
    """It has weights only if the target's objects proved small enough to crop."""

    map_name = "likeness to the source's classes"
    vit: VisionTransformer | None
    """A frozen copy of the pretrained ViT: tuning one to classify spoils its patch tokens."""
    prototypes: Tensor
    centre: Tensor
    _known_boxes: dict[ImageSet, Tensor]

    def __init__(self, settings: LocatorSettings) -> None:
        super().__init__(settings)
        self._drop_weights()

    @property
    def crops_target(self) -> bool:
        return self.vit is not None

    @property
    def moves_boxes(self) -> bool:
        return False

    def maps(self, vit: VisionTransformer, crops: Tensor, partners: Tensor | None = None) -> Tensor:
        return self._likeness(self._patches(crops)[0])

    def locate(
        self, vit: VisionTransformer, task: Task, loader: Loader, given: RoundData
    ) -> Located | None:
        self.copy_weights(check_supported(task.pretrained()) if task.pretrained else vit, vit)
        labels = task.source_labels
        rows = sample_of_classes(labels, _SAMPLE_OF_A_CLASS)
        self.learn_classes(loader, loader.views(task.source, rows=rows), labels[rows])
        limit, area = self.settings.crop_below, self._median_area(task.source, loader)
        # In an unfamiliar domain, the prototypes may find nothing of the classes. Crops then only
        # make up for objects that are far smaller than the source's.
        limits = (0.0, min(limit, area / 2)) if task.unfamiliar else (limit, limit)
        source = self._zoom_if_small(vit, task.source, loader, "source", area, limits[0])
        area = self._median_area(task.target, loader)  # last: its centre stays
        target = self._zoom_if_small(vit, task.target, loader, "target", area, limits[1])
        if target is None:
            self._drop_weights()
            if source is None:
                return None
        return Located(
            source or infer_within(vit, task.source, loader),
            target or infer_within(vit, task.target, loader),
        )

    def revisit(
        self,
        vit: VisionTransformer,
        task: Task,
        loader: Loader,
        previous: RoundData,
        zoomed_target: Inference | None,
    ) -> Located:
        return Located(
            infer_within(vit, task.source, loader, previous.source_boxes),
            zoomed_target or infer_within(vit, task.target, loader, previous.target_boxes),
        )

    def expect_weights(self, vit: VisionTransformer, names: Collection[str]) -> None:
        self.copy_weights(vit, vit) if names else self._drop_weights()

    def zoom_domain(
        self, vit: VisionTransformer, images: ImageSet, loader: Loader, *partners: Views
    ) -> Inference:
        canvas = loader.views(images, scale=CANVAS_SCALE)
        if images not in self._known_boxes:  # the weights are frozen, so once is enough
            (boxes,) = loader.scan(lambda batch: self.zooms(vit, batch)[0][-1:], canvas)
            self._known_boxes = {images: boxes}
        return infer_views(loader, partial(classify_crops, vit), canvas, self._known_boxes[images])

    def copy_weights(self, pretrained: VisionTransformer, model: VisionTransformer) -> None:
        self._drop_weights()
        frozen, classes = deepcopy(pretrained), model.num_classes
        if frozen.num_classes != classes:  # the head is unused, but a saved model has one this size
            add_head(frozen, classes, neck=isinstance(model.head, NeckedHead))
        self.vit = frozen.requires_grad_(False).eval()
        self.prototypes = torch.zeros(classes, frozen.embed_dim)
        self.centre = torch.zeros(frozen.embed_dim)
        self.to(next(model.parameters()).device)

    def learn_classes(self, loader: Loader, views: Views, labels: Tensor) -> None:
        """A class's prototype is the mean of its images' patches, weighted by attention."""

        def pooled(images: Tensor) -> list[Tensor]:
            patches, attention = self._patches(images)
            return [(attention[..., None] * patches).sum(dim=1)]

        members = F.one_hot(labels, len(self.prototypes)).T.float()
        self.prototypes.copy_(F.normalize(members, p=1, dim=1) @ loader.scan(pooled, views)[0])

    def learn_domain(self, loader: Loader, views: Views) -> Tensor:
        """Centre on a sample of a domain, and return the sample's maps."""
        (patches,) = loader.scan(lambda images: self._patches(images)[:1], views)
        self.centre.copy_(patches.mean(dim=(0, 1)))
        self._known_boxes = {}
        return self._likeness(patches.to(self.centre.device))

    def _median_area(self, images: ImageSet, loader: Loader) -> float:
        rows = sample(torch.arange(len(images)), _SAMPLE_OF_A_DOMAIN)
        maps = self.learn_domain(loader, loader.views(images, rows=rows))
        return box_area(self.boxes(maps)).median().item()

    def _zoom_if_small(
        self,
        vit: VisionTransformer,
        images: ImageSet,
        loader: Loader,
        role: str,
        area: float,
        limit: float,
    ) -> Inference | None:
        small = area <= limit
        verdict = "cropped" if small else "left whole"
        log.info("Objects fill %.0f%% of the %s's images, which are %s.", 100 * area, role, verdict)
        return self.zoom_domain(vit, images, loader) if small else None

    def _drop_weights(self) -> None:
        self.register_module("vit", None)
        self.register_buffer("prototypes", None)
        self.register_buffer("centre", None)
        self._known_boxes = {}

    def _patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Unit patch tokens (B, N, D), and the class token's last attention to them (B, N)."""
        assert self.vit is not None
        vit, prefix = self.vit, self.vit.num_prefix_tokens
        tokens = blocks.embed(vit, images)
        for block in cast(Iterable[Block], vit.blocks):
            query, key, value, gate = blocks.project(block, tokens)
            tokens = blocks.complete(block, tokens, blocks.attend(block, query, key, value), gate)
        attention = attention_received(query[:, :, :1], key, prefix)
        return F.normalize(vit.norm(tokens)[:, prefix:], dim=-1), attention

    def _likeness(self, patches: Tensor) -> Tensor:
        """Each patch's cosine to its nearest prototype, as (B, 1, side, side) maps from 0 to 1."""
        prototypes = F.normalize(self.prototypes - self.centre, dim=-1)
        return scaled_maps((F.normalize(patches - self.centre, dim=-1) @ prototypes.T).amax(dim=-1))
