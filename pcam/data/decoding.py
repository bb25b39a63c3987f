"""From deep pixels and many bands to 8-bit RGB: the settings, and which value is white."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from pydantic import PositiveFloat, PositiveInt, field_validator

from pcam.errors import ImageError
from pcam.settings import Settings

HOW_TO_CHOOSE_BANDS = "with --bands, or the setting data.bands"
HOW_TO_SET_WHITE = "with --white-level, or the setting data.white_level"
FRACTIONS = 1
"""The white level of floats from 0 to 1."""
_OVERSHOOT = 1.25
# Snow and clouds reflect well above 1, and the next usual level is far away.
_OVERSHOOT_OF_FRACTIONS = 2.0
_HOT_SHARE = 0.001
_LEAST_PIXELS_FOR_A_HOT_ONE = 16


class Decoding(Settings):
    """Ordinary 8-bit images ignore both settings, so the domains need not be of one kind."""

    white_level: PositiveFloat | None = None
    """The value that is white in an image of more than 8 bits. Indexing finds it."""
    bands: tuple[PositiveInt, ...] | None = None
    """Those that are red, green and blue, or the one that is grey. The first band is 1."""

    @field_validator("bands")
    @classmethod
    def _check_count(cls, bands: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if bands is not None and len(bands) not in (1, 3):
            raise ValueError("Give three bands, as red, green and blue, or one band as grey.")
        return bands

    @property
    def stretches_16_bits(self) -> bool:
        return self.white_level not in (None, 65535)

    def with_white(self, level: float | None) -> "Decoding":
        return Decoding(white_level=level, bands=self.bands)

    def places_of_bands(self, count: int, name: str) -> list[int]:
        """The chosen bands' places from 0, in an image that has `count` bands."""
        if self.bands is None:
            reason = (
                f"it has {count} bands, and does not say which are red, green and blue. Choose "
                f"three or one of the bands 1 to {count} {HOW_TO_CHOOSE_BANDS}"
            )
            raise ImageError(name, reason, "")
        if max(self.bands) > count:
            reason = f"it has {count} bands, and band {max(self.bands)} was chosen"
            raise ImageError(name, reason, f"Choose others {HOW_TO_CHOOSE_BANDS}.")
        return [band - 1 for band in self.bands]


AS_STORED = Decoding()


class PixelRange(NamedTuple):
    """Of a deep image, apart from NaN and a sensor's few dead or hot pixels."""

    low: float
    middle: float
    high: float
    is_float: bool

    def white_among(self, levels: Iterable[int]) -> int | None:
        """The first that it overshoots slightly at most."""
        for level in levels:
            limit = _OVERSHOOT_OF_FRACTIONS if level == FRACTIONS else _OVERSHOOT * level
            if self.high <= limit:
                return level
        return None

    def is_signed(self, white: float) -> bool:
        """Whether more than noise lies below black."""
        return not (self.high >= 0 and self.low >= (1 - _OVERSHOOT) * white)

    @property
    def is_fractions(self) -> bool:
        return self.is_float and self.white_among([FRACTIONS]) is not None


def range_of(values: np.ndarray) -> PixelRange:
    """`values` are (height, width), with or without channels after that."""
    is_float, pixels = values.dtype.kind == "f", values.shape[0] * values.shape[1]
    known = values[np.isfinite(values)] if is_float else values.ravel()
    if not known.size:
        return PixelRange(np.nan, np.nan, np.nan, is_float)
    hot = max(int(pixels >= _LEAST_PIXELS_FOR_A_HOT_ONE), int(_HOT_SHARE * pixels))
    ignored = min(hot * (values.size // pixels), (known.size - 1) // 2)
    places = [ignored, known.size // 2, known.size - 1 - ignored]
    low, middle, high = np.partition(known, places)[places].tolist()
    return PixelRange(low, middle, high, is_float)


def to_8_bits(values: np.ndarray, white_level: float | None, name: str) -> np.ndarray:
    """Values beyond black and white are clipped, and NaN is black."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.bool:
        return values * np.uint8(255)
    is_counts = white_level == FRACTIONS and values.dtype.kind != "f" and values.max() > FRACTIONS
    if white_level is None or is_counts:
        white_level = _implied_white(values, name)
    scaled = values * np.float32(255 / white_level)
    return np.rint(np.nan_to_num(scaled, copy=False).clip(0, 255)).astype(np.uint8)


def _implied_white(values: np.ndarray, name: str) -> int:
    """For an image that belongs to no domain: the usual level that fits it."""
    if values.dtype.kind == "u" and values.dtype.itemsize == 2:
        return 65535
    found = range_of(values)
    white = found.white_among([*[FRACTIONS] * found.is_float, 255, 65535])
    if white is not None and not found.is_signed(white):
        return white
    reason = (
        f"pixel values from {found.low:g} to {found.high:g} fit no known range. Rescale it to "
        f"unsigned 8 or 16 bits, or say which value is white {HOW_TO_SET_WHITE}"
    )
    raise ImageError(name, reason, "")
