"""TIFFs that Pillow refuses or misreads: those with more bands, or with deeper ones."""

import io
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffFile

from pcam.data.decoding import Decoding
from pcam.errors import ImageError

MAX_BYTES = 1_000_000_000
"""Of all the bands of one page, decoded."""

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_ORIENTATION = 274

# It logs odd metadata for each file, and again each time that training reads the file.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class Tiff:
    """The first image of a file. Its bands are a page's samples, or else the pages of a stack."""

    def __init__(self, file: TiffFile, name: str) -> None:
        self._file, self._page, self._name = file, file.pages.first, name
        page = self._page
        self.size = page.imagewidth, page.imagelength
        self.orientation = int(page.tags.valueof(_ORIENTATION, 1))
        self.is_deep = page.bitspersample > 8
        self._samples, self._is_rgb = page.samplesperpixel, page.photometric == PHOTOMETRIC.RGB
        self._has_bands = self._is_rgb or page.photometric in _GREY
        extra = page.extrasamples
        self.has_alpha = bool(extra) and extra[0] in _ALPHA

    def stacked_pages(self) -> range:
        """The page of each channel of a stack, at its first depth and time."""
        if self._samples > 1 or not self._has_bands or not self._file.pages.is_multipage:
            return range(1)
        stack = self._file.series[0]
        axes, shape = stack.axes[:-2], stack.shape[:-2]
        if not axes:
            return range(1)
        at = axes.index("C") if "C" in axes else len(axes) - 1
        step = math.prod(shape[at + 1 :])
        return range(0, shape[at] * step, step)

    def suits_pillow(self, decoding: Decoding) -> bool:
        """Pillow has more compressions built in, and knows palettes and other colour spaces."""
        page = self._page
        if not self._has_bands:
            return True
        if self._is_chosen_from(decoding):
            return False
        if self._samples == 1:
            return str(page.dtype) not in ("float16", "float64", "int64", "uint64")
        interleaved = page.planarconfig == PLANARCONFIG.CONTIG
        is_colour = self._is_rgb and self._samples <= (4 if interleaved or self.has_alpha else 3)
        if page.dtype == np.uint8:
            return is_colour or (self._samples == 2 and self.has_alpha)
        # Of 16-bit colour it keeps only the upper byte, which a white level would stretch.
        is_16_bit = page.dtype == np.uint16 and page.bitspersample == 16
        return is_colour and is_16_bit and interleaved and not decoding.stretches_16_bits

    def colours(self, decoding: Decoding) -> np.ndarray:
        """As (height, width, 1 or 3). Transparency is dropped."""
        page, pages = self._page, self.stacked_pages()
        if page.nbytes > MAX_BYTES:
            reason = f"above the limit of {MAX_BYTES:,} bytes of pixels"
            raise ImageError(self._name, reason, "Cut it into tiles, or keep fewer bands.")
        if page.compression not in TIFF.DECOMPRESSORS or page.predictor not in TIFF.UNPREDICTORS:
            raise ImageError(self._name, "its compression is unknown", "Save it with LZW or none.")
        if self._samples == 1 and self._is_chosen_from(decoding):
            chosen = (pages[at] for at in decoding.places_of_bands(len(pages), self._name))
            return np.dstack([self._file.asarray(key=each, series=0) for each in chosen])
        # From (separate samples, depth, height, width, interleaved samples).
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        values = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)
        return values[..., self._places(decoding)]

    def _places(self, decoding: Decoding) -> list[int]:
        if not self._is_chosen_from(decoding):
            if self._is_rgb or self._samples - self.has_alpha == 3:
                return [0, 1, 2]
            if self._samples - self.has_alpha == 1:
                return [0]
        return decoding.places_of_bands(self._samples, self._name)

    def _is_chosen_from(self, decoding: Decoding) -> bool:
        """Plain grey and plain RGB stay as they are, so that the other domain may have them."""
        if decoding.bands is None:
            return False
        return self._samples > (3 if self._is_rgb else 1) or len(self.stacked_pages()) > 1


@contextmanager
def open_tiff(data: bytes, name: str) -> Iterator[Tiff]:
    with TiffFile(io.BytesIO(data)) as file:
        yield Tiff(file, name)
