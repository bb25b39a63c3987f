"""Warnings about images that decode, but probably not as the user means them to."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pcam.data.decoding import HOW_TO_CHOOSE_BANDS, HOW_TO_SET_WHITE
from pcam.data.depth import PixelRange

_NEARLY_BLACK = 1 / 15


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
