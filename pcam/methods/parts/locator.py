"""What PCaM's two ways of locating objects share: zooming in by a map, again and again."""

from collections.abc import Collection
from functools import partial
from typing import ClassVar, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat, PositiveInt
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from pcam.data.batches import RoundData, Task
from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader, Views
from pcam.data.views import within
from pcam.methods.base import Inference, infer_views, whole_boxes, whole_images
from pcam.methods.parts.boxes import bounding_boxes, crop_and_resize, heaviest_region, widen
from pcam.networks.blocks import run_vit
from pcam.settings import Settings

CANVAS_SCALE = 3
"""Crops are cut from an image this many times the ViT's size, so that they gain real detail."""


class LocatorSettings(Settings):
    locate_by: Literal["rollout", "prototypes"] = "rollout"
    crop_below: float = Field(default=0.45, gt=0, le=1)
    """With prototypes, a domain is cropped only if its median first box is this small."""
    rollout: Literal["self", "cross", "both"] = "both"
    rollout_of: Literal["attention", "tokens"] = "attention"
    """What the cross rollout compares: queries with keys, or the tokens, as Eq. 5 is printed."""
    rollout_layers: PositiveInt | None = None
    """How many of the last layers the rollout sums. The paper's is all."""
    box_rule: Literal["heaviest_region", "every_scaled_patch", "every_patch"] = "heaviest_region"
    """The first two read the map scaled from 0 to 1. The last is Eq. 7 as printed, on raw sums."""
    box_threshold: float = Field(default=0.3, ge=0, lt=1)
    box_margin: NonNegativeFloat = 0.0
    min_box_side: float = Field(default=0.5, ge=0, le=1)
    """The least share of a side that one zoom keeps."""
    zooms: int = Field(default=2, ge=1, le=8)
    """How often the box is sought, each time within the last."""
    refresh_boxes: bool = True


class Located(NamedTuple):
    """The model's inference on each domain, within the boxes that a locator chose."""

    source: Inference
    target: Inference


class Locator(nn.Module):
    """Finds each image's object. Every call is given the model's ViT, which it does not own."""

    map_name: ClassVar[str]

    def __init__(self, settings: LocatorSettings) -> None:
        super().__init__()
        self.settings = settings

    @property
    def crops_target(self) -> bool:
        raise NotImplementedError

    @property
    def moves_boxes(self) -> bool:
        """Whether `revisit` can give other boxes than the round before had."""
        raise NotImplementedError

    def maps(self, vit: VisionTransformer, crops: Tensor, partners: Tensor | None = None) -> Tensor:
        """(B, 1, side, side) maps from 0 to 1, which are high on the object."""
        raise NotImplementedError

    def locate(
        self, vit: VisionTransformer, task: Task, loader: Loader, given: RoundData
    ) -> Located | None:
        """For the first round. None if both domains are best left whole."""
        raise NotImplementedError

    def revisit(
        self,
        vit: VisionTransformer,
        task: Task,
        loader: Loader,
        previous: RoundData,
        zoomed_target: Inference | None,
    ) -> Located:
        """For a later round. `zoomed_target` is `zoom_domain` of the target, if that is at hand."""
        raise NotImplementedError

    def expect_weights(self, vit: VisionTransformer, names: Collection[str]) -> None:
        """Make room for saved weights of these names, before they are loaded."""

    def zoom_domain(
        self, vit: VisionTransformer, images: ImageSet, loader: Loader, *partners: Views
    ) -> Inference:
        canvas = loader.views(images, scale=CANVAS_SCALE)
        return infer_views(loader, partial(self.zoom_in, vit), canvas, *partners)

    def zoom_in(
        self, vit: VisionTransformer, canvas: Tensor, partners: Tensor | None = None
    ) -> Inference:
        return classify_crops(vit, canvas, self.zooms(vit, canvas, partners)[0][-1])

    def zooms(
        self, vit: VisionTransformer, canvas: Tensor, partners: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The boxes from the whole image to the last, and the map that gave each next one."""
        boxes, maps = [whole_boxes(canvas)], []
        for _ in range(self.settings.zooms):
            inner, guide = self.find(vit, crop(vit, canvas, boxes[-1]), partners)
            boxes.append(within(boxes[-1], inner))
            maps.append(guide)
        return boxes, maps

    def find(
        self, vit: VisionTransformer, crops: Tensor, partners: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """A box in each crop, and the map that gave it."""
        maps = self.maps(vit, crops, partners)
        return self.boxes(maps), maps

    def boxes(self, maps: Tensor) -> Tensor:
        return self.boxes_around(heaviest_region(maps, maps > self.settings.box_threshold))

    def boxes_around(self, masks: Tensor) -> Tensor:
        return widen(bounding_boxes(masks), self.settings.box_margin, self.settings.min_box_side)


def crop(vit: VisionTransformer, canvas: Tensor, boxes: Tensor) -> Tensor:
    return crop_and_resize(canvas, boxes, vit.patch_embed.img_size[0])


def classify_crops(vit: VisionTransformer, canvas: Tensor, boxes: Tensor) -> Inference:
    return Inference(*run_vit(vit, crop(vit, canvas, boxes)), boxes)


def infer_within(
    vit: VisionTransformer, images: ImageSet, loader: Loader, boxes: Tensor | None = None
) -> Inference:
    """On a domain within boxes that are known already, or whole."""
    views = loader.views(images, boxes)
    return infer_views(loader, lambda batch: whole_images(*run_vit(vit, batch)), views)
