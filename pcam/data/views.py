"""From an image to the square of pixels that a model sees.

A box is (left, top, right, bottom), in fractions of the image's width and height.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from PIL import Image
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from pcam.settings import Fraction, Settings

WHOLE = (0.0, 0.0, 1.0, 1.0)


class Preprocessing(Settings):
    """Take the central `centre_crop` of each side, and resize it bilinearly to a square."""

    size: PositiveInt
    centre_crop: float = Field(default=1.0, gt=0, le=1)
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.5, 0.5, 0.5)

    @property
    def box(self) -> tuple[float, float, float, float]:
        margin = (1 - self.centre_crop) / 2
        return (margin, margin, 1 - margin, 1 - margin)


class Augmentation(Settings):
    zoom: tuple[PositiveFloat, PositiveFloat] = (1.0, 1.0)
    """Range of magnification. Below 1, the surroundings show."""
    shift: Fraction = 1.0
    """How far a zoomed view strays from the centre. At 1, it reaches the edges."""
    stretch: float = Field(default=1.0, ge=1)
    """Largest change of the aspect ratio."""
    rotate: float = Field(default=0.0, ge=0, le=180)
    """Largest angle, in degrees."""
    flip: bool = False
    colour: Fraction = 0.0
    """Largest relative change of brightness, contrast and saturation."""
    greyscale: Fraction = 0.0
    """Share of images turned grey."""
    restyle: Fraction = 0.0
    """Share that take each channel's mean and deviation from a target image."""
    recolour: Fraction = 0.0
    """Share whose channels are mixed at random."""
    invert: Fraction = 0.0
    blur: Fraction = 0.0
    noise: Fraction = 0.0
    erase: Fraction = 0.0
    """Share that have a square blanked."""
    fill: Literal["black", "edge"] = "black"
    """What a view shows beyond the image."""
    checked: bool = True
    """Whether a change is left out where the source shows that it erases a class."""

    @model_validator(mode="after")
    def _check_order(self) -> "Augmentation":
        if self.zoom[0] > self.zoom[1]:
            raise ValueError("zoom must be [smallest, largest].")
        return self


def plain_view(image: Image.Image, box: Sequence[float], size: int) -> Image.Image:
    """Crop and resize (PCaM, Eq. 8-9)."""
    width, height = image.size
    left, top, right, bottom = box
    region = (left * width, top * height, right * width, bottom * height)
    return image.resize((size, size), Image.Resampling.BILINEAR, box=region)


def to_pixels(view: Image.Image) -> Tensor:
    """(3, S, S) of uint8, a quarter the size of floats on the way to the device."""
    return torch.from_numpy(np.array(view)).permute(2, 0, 1)


def normalise(images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """`images` are uint8, or floats in [0, 1]."""
    if images.dtype == torch.uint8:
        images = images / 255
    return (images - mean[:, None, None]) / std[:, None, None]


def within(outer: Tensor, inner: Tensor) -> Tensor:
    """Boxes `inner`, given in fractions of `outer`, in fractions of the image."""
    corner, sides = outer[..., :2], outer[..., 2:] - outer[..., :2]
    placed = torch.cat([corner + inner[..., :2] * sides, corner + inner[..., 2:] * sides], dim=-1)
    return placed.clamp(0.0, 1.0)


def box_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2]).prod(dim=-1)


def foreground_rate(boxes: Tensor | None, preprocessing: Preprocessing) -> float:
    """PCaM's: the boxes' mean area, as a share of the view in which they were sought."""
    return 1.0 if boxes is None else box_area(boxes).mean().item() / preprocessing.centre_crop**2
