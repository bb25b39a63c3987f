"""What runs on the fake device: a method, and changes to the cpu preset."""

from pcam.methods import NAMES

_PAPER = {"rollout": "cross", "rollout_of": "tokens", "box_rule": "every_scaled_patch"}
_PROGRAM = {"graph_form": "program", "fuse_after_norm": True, "discriminator_dropout": 0}
_UNTRAINED = {"learning": {}}

CASES = {
    **{name: (name, {} if name == "pcam" else _UNTRAINED) for name in NAMES},
    "pcam that crops": ("pcam", _UNTRAINED | {"method.pcam.crop_below": 1, "unknown": True}),
    "pcam of the paper": ("pcam", {"method.pcam": _PAPER, "backbone.options.neck": True}),
    "fftat of the program": ("fftat", {"method.fftat": _PROGRAM}),
}
