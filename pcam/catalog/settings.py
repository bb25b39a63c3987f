"""The settings under `data`: how images and their labels are found and read."""

from pcam.catalog.columns import Columns
from pcam.data.decoding import Decoding
from pcam.settings import Fraction


class DataSettings(Columns, Decoding):
    max_unreadable: Fraction
    class_mapping: dict[str, str]
    labelled_at_random: bool = False
    """Where only some of a target's images have labels, those were drawn at random."""

    @property
    def columns(self) -> Columns:
        return Columns(label_column=self.label_column, path_column=self.path_column)

    @property
    def decoding(self) -> Decoding:
        return Decoding(white_level=self.white_level, bands=self.bands)
