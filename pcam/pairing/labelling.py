"""Released programs import `LabelSettings` from here, as a part of FFTAT's settings."""

from pcam.pseudo_labels.labelling import LabelSettings

__all__ = ["LabelSettings"]
