"""The student that is trained where no other model fits the budget."""

from typing import Any

import torch

from pcam.costs import cost_of
from pcam.data.views import Preprocessing
from pcam.encoders.backbone import BackboneSettings
from pcam.judging.budget import Budget
from pcam.judging.metrics import Cost
from pcam.methods import BASELINE
from pcam.methods.source_only import SourceOnly
from pcam.model import Classifier, ModelCard
from pcam.networks.architecture import Architecture, create_network

BACKBONES = [
    BackboneSettings(name=f"timm/mobilenetv3_{network}", image_size=size)
    for network, sizes in (
        ("large_100.ra_in1k", (224, 192, 160, 128)),
        ("small_100.lamb_in1k", (224, 192, 160, 128, 96)),
    )
    for size in sizes
]
"""From the most accurate down."""
_BYTES_OF_A_NAME = 128  # with its shape, in a file's header


def entry(backbone: BackboneSettings) -> dict[str, Any]:
    """For `method` in the settings."""
    return {
        "base": "self_training",
        "start": "pretrained",
        "backbone": backbone.model_dump(exclude_unset=True),
        "training": {
            "by_size": {"epochs": 4, "min_steps": 120, "max_steps": 4000},
            "lr": 1e-4,
            "head_lr": 2e-4,
            "frozen_blocks": 5,
            "frozen_norms": True,
        },
    }


def largest_fitting(budget: Budget, classes: int, below: object = None) -> BackboneSettings | None:
    """`below` is an entry's `backbone`. If that is the user's own, none is offered in its place."""
    known = [None, *(entry(each)["backbone"] for each in BACKBONES)]
    for backbone in BACKBONES[known.index(below) :] if below in known else ():
        if budget.allows(expected_cost(architecture_of(backbone), classes)):
            return backbone
    return None


def architecture_of(backbone: BackboneSettings) -> Architecture:
    name = backbone.name.removeprefix("timm/")
    return Architecture(timm_name=name, image_size=backbone.image_size, options=backbone.options)


def expected_cost(architecture: Architecture, classes: int) -> Cost:
    """With random weights, which need no download."""
    with torch.random.fork_rng(devices=[]):
        method = SourceOnly(create_network(architecture, classes))
    card = ModelCard(
        method=BASELINE,
        settings={},
        architecture=architecture,
        classes=[*map(str, range(classes))],
        preprocessing=Preprocessing(size=architecture.image_size),
    )
    size = sum(each.nbytes + _BYTES_OF_A_NAME for each in method.stored_weights().values())
    return cost_of(Classifier(method, card).eval(), size / 1e6)
