"""A domain's unusual images: one white level for the deep ones, and warnings of the odd ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pcam.data.decoding import FRACTIONS, HOW_TO_CHOOSE_BANDS, HOW_TO_SET_WHITE, PixelRange
from pcam.errors import UserError

_COUNTS = [2**bits - 1 for bits in range(8, 66, 2)]
_FLOATS = [FRACTIONS, 15, *_COUNTS]
_ODD_SHARE = 0.05
_LEAST_IMAGES_FOR_AN_ODD_ONE = 4
_NEARLY_BLACK = 1 / 15


def find_white_level(ranges: Mapping[str, PixelRange], chosen: float | None) -> float | None:
    """`ranges` are by the images' names, and `chosen` is the user's. None without deep images."""
    known = {name: each for name, each in ranges.items() if not math.isnan(each.high)}
    if not known:
        return chosen
    # The few brightest may be faulty, or filled with a mark for missing data.
    odd = max(int(len(known) >= _LEAST_IMAGES_FOR_AN_ODD_ONE), int(_ODD_SHARE * len(known)))
    name = sorted(known, key=lambda each: (known[each].high, each))[-1 - odd]
    brightest, floats = known[name], [n for n, each in known.items() if each.is_float]
    if 0 < len(floats) < len(known) and all(known[each].is_fractions for each in floats):
        whole = next(each for each in known if not known[each].is_float)
        raise UserError(
            f"Some images, such as {floats[0]}, hold fractions from 0 to 1, and others, such as "
            f"{whole}, hold whole numbers. No white level suits both, so convert one kind."
        )
    if chosen is not None:  # which may be meant for another domain
        return FRACTIONS if chosen >= 255 and brightest.is_fractions else chosen
    white = brightest.white_among(_FLOATS if brightest.is_float else _COUNTS)
    signed = [each for each in known if white is None or known[each].is_signed(white)]
    if 2 * len(signed) > len(known):
        low, _, high, _ = known[signed[0]]
        raise UserError(
            f"Pixel values from {low:g} to {high:g}, as in {signed[0]}, fit no known range. "
            f"Rescale the images to start at 0, or say which value is white {HOW_TO_SET_WHITE}, "
            "which makes negative ones black."
        )
    return white


class Appearance(NamedTuple):
    """What is kept of one unusual image."""

    name: str
    deep: PixelRange | None
    unused_pages: int
    see_through: bool


def cautions(images: Sequence[Appearance], white_level: float | None) -> list[str]:
    found = list(_of_depth(images, white_level)) if white_level else []
    if stacks := [each for each in images if each.unused_pages]:
        found.append(
            f"Only the first page is used of {_some(stacks)}, which has "
            f"{stacks[0].unused_pages + 1}. If the pages are channels, choose three or one "
            f"{HOW_TO_CHOOSE_BANDS}."
        )
    if shaded := [each for each in images if each.see_through]:
        found.append(
            f"The fourth band is marked as transparency, and pales most pixels, in "
            f"{_some(shaded)}. If it is near infrared, choose the bands 1,2,3 "
            f"{HOW_TO_CHOOSE_BANDS}."
        )
    return found


def _of_depth(images: Sequence[Appearance], white: float) -> Iterator[str]:
    count = sum(each.deep is not None for each in images)
    washed_out = [each for each in images if each.deep and each.deep.middle >= white]
    if 2 * len(washed_out) > count:
        yield (
            f"Most pixels reach the white level of {white:g} in {_some(washed_out)}. Set a higher "
            f"one {HOW_TO_SET_WHITE}."
        )
    dark = [each for each in images if each.deep and each.deep.high <= _NEARLY_BLACK * white]
    if 2 * len(dark) > count:
        yield (
            f"Under the white level of {white:g}, the model would see {_some(dark)} nearly black. "
            f"Set a lower one {HOW_TO_SET_WHITE}."
        )


def _some(images: Sequence[Appearance]) -> str:
    return (
        images[0].name if len(images) == 1 else f"{len(images):,} images such as {images[0].name}"
    )
