"""One white level for all the deep images of a domain."""

import math
from collections.abc import Mapping

from pcam.data.decoding import HOW_TO_SET_WHITE
from pcam.data.depth import FRACTIONS, PixelRange
from pcam.errors import UserError

_COUNTS = [2**bits - 1 for bits in range(8, 66, 2)]
_FLOATS = [FRACTIONS, 15, *_COUNTS]
_ODD_SHARE = 0.05
_LEAST_IMAGES_FOR_AN_ODD_ONE = 4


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
