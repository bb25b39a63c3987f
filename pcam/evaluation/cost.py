"""What it costs to keep a model and to predict with it."""

from typing import NamedTuple


class Cost(NamedTuple):
    megabytes: float
    milliseconds: float
    """For an image, on the CPU."""

    def __str__(self) -> str:
        return f"{self.megabytes:,.1f} MB, {self.milliseconds:,.1f} ms an image"
