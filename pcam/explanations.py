"""What a trained model shows of itself in the report. The report draws these without knowing
which method made them."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class HeatMaps:
    """Maps to lay over target images. Where an image has several, each outlines the next's box."""

    title: str
    note: str
    maps: np.ndarray
    """(images, maps, height, width), from 0 to 1."""
    boxes: np.ndarray
    """(images, maps, 4): the part of the image that each map covers."""


@dataclass(frozen=True)
class Matrix:
    title: str
    note: str
    values: np.ndarray
    name: str
    """Of its file among the MLflow artifacts."""
    x_label: str = ""
    y_label: str = ""


Figure = HeatMaps | Matrix


@dataclass(frozen=True)
class Explanations:
    explained_rows: np.ndarray
    """The target images that `figures` show."""
    source_rows: np.ndarray
    source_features: np.ndarray
    """The model's features of the source images at `source_rows`."""
    source_boxes: np.ndarray | None = None
    target_boxes: np.ndarray | None = None
    cropped_pairs: np.ndarray | None = None
    """A few of the last round's pairs, if it trained on crops."""
    figures: list[Figure] = field(default_factory=list)
