"""Finding images and their labels in folders, list files and tables."""

from pcam.catalog.classes import ClassJoin, join_classes
from pcam.catalog.entries import Entry, Listing, Skipped
from pcam.catalog.find import find_images, iter_images
from pcam.catalog.inventory import ImageRecord, Inventory, inspect_images
from pcam.catalog.names import class_key
from pcam.catalog.summary import describe, summarise

__all__ = [
    "ClassJoin",
    "Entry",
    "ImageRecord",
    "Inventory",
    "Listing",
    "Skipped",
    "class_key",
    "describe",
    "find_images",
    "inspect_images",
    "iter_images",
    "join_classes",
    "summarise",
]
