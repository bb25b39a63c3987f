"""The settings that turn deep pixels and many bands into 8-bit RGB."""

from pydantic import PositiveFloat, PositiveInt, field_validator

from pcam.data.image_error import ImageError
from pcam.settings import Settings

HOW_TO_CHOOSE_BANDS = "with --bands, or the setting data.bands"
HOW_TO_SET_WHITE = "with --white-level, or the setting data.white_level"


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
