"""Ways in which images change after a model has shipped."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps


def _blurred(share: float) -> Callable[[Image.Image], Image.Image]:
    return lambda image: image.filter(ImageFilter.GaussianBlur(share * min(image.size)))


def _noisy(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image, float)
    noise = np.random.default_rng(int(pixels.sum())).normal(0, 25, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def _compressed(image: Image.Image) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=5)
    return Image.open(file)


def _covered(image: Image.Image) -> Image.Image:
    covered, (width, height) = image.copy(), image.size
    covered.paste(image.resize((1, 1)).getpixel((0, 0)) or 0, (0, 0, width // 2, height))
    return covered


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "slight blur": _blurred(0.01),
    "blur": _blurred(0.025),
    "noise": _noisy,
    "darkness": lambda image: ImageEnhance.Brightness(image).enhance(0.25),
    "compression": _compressed,
    "a quarter turn": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "a closer view": lambda image: ImageOps.crop(image, min(image.size) // 4),
    "a covered half": _covered,
}
