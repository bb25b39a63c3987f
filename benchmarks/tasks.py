"""The tasks of the accuracy benchmark, as paths within PCAM_DATA."""

from itertools import permutations
from pathlib import Path

_PACS = [
    ("pacs/photo", "pacs/sketch"),
    ("pacs/photo", "pacs/cartoon"),
    ("pacs/sketch", "pacs/art_painting"),
    ("pacs/photo", "pacs/cartoon_skewed.txt"),
    ("pacs/art_painting", "pacs/photo_small"),
]

_QUICK = [
    ("office31/dslr_quick.csv", "office31/amazon_quick.csv"),
    ("office31/amazon_quick.csv", "office31/webcam_quick.csv"),
    ("waste/studio_quick.csv", "waste/web_quick_known.csv"),
    ("scenes/aid_quick.csv", "scenes/nwpu_quick_known.csv"),
    ("pacs/photo_quick.csv", "pacs/sketch_quick.csv"),
    ("pacs/art_painting_quick.csv", "pacs/photo_small_quick.csv"),
    ("cells/tecom_quick.csv", "cells/cellavision_quick.csv"),
]

TASKS = {
    "quick": _QUICK,
    "everyday": _QUICK[:6],
    "nothing_unknown": _QUICK[:4],
    "aside": [
        ("waste/web_quick_known.csv", "waste/studio_quick.csv"),
        ("pacs/sketch_quick.csv", "pacs/art_painting_quick.csv"),
    ],
    "specialised": [
        (f"specialised/{name}/source", f"specialised/{name}/target")
        for name in ("digits", "hands", "signs", "blood", "steel", "solar")
    ],
    "cells": [_QUICK[6], _QUICK[6][::-1]],
    "unknown": [
        ("waste/studio_quick.csv", "waste/web_quick.csv"),
        ("scenes/aid_quick.csv", "scenes/nwpu_quick.csv"),
    ],
    "office31": list(permutations([f"office31/{d}" for d in ("amazon", "dslr", "webcam")], 2)),
    "pacs": _PACS,
    "skewed": _PACS[3:4],
    "small": _PACS[4:],
}

WHOLE_DOMAINS = {
    "office31/amazon_quick.csv": "office31/amazon",
    "scenes/nwpu_quick_known.csv": "scenes/nwpu",
}
"""For these targets, other images of the whole domain are held out."""


NEW_IMAGES = {
    **WHOLE_DOMAINS,
    "office31/webcam_quick.csv": "office31/webcam",
    "waste/web_quick_known.csv": "waste/web",
    "pacs/sketch_quick.csv": "pacs/sketch",
    "pacs/photo_small_quick.csv": "pacs/photo_small",
    **{target: target.replace("/target", "/new") for _, target in TASKS["specialised"]},
}
MOST_HELD_OUT = 800

NAMED = {
    **{Path(target).parent.name: (source, target) for source, target in TASKS["specialised"]},
    "cells": _QUICK[6],
    **{Path(target).stem.partition("_quick")[0]: (source, target) for source, target in _QUICK[:6]},
}
"""The tasks of `benchmarks.domains`."""
