"""Which changes of an image keep its class, as the labelled source shows.

A mirror turns `left` into `right`, and grey makes a ripe fruit like an unripe one.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pcam import ranks
from pcam.data import distorting
from pcam.data.augmenting import Effects, augment, canvas_side, strongest_effects
from pcam.data.batches import sample_of_classes
from pcam.data.image_set import ImageSet
from pcam.data.image_table import ImageTable
from pcam.data.views import Augmentation, normalise
from pcam.devices import autocast, fastest_precision
from pcam.encoders.backbone import Backbone
from pcam.encoders.feature_store import FeatureStore
from pcam.encoders.reference import THUMBNAIL_SIDE, VIEWS, thumbnails
from pcam.labelling.linear import solve_ridge
from pcam.networks.architecture import Network
from pcam.networks.layers import feature_map
from pcam.runtime import RuntimeSettings
from pcam.training.settings import TrainingSettings

UNSAFE_CHANGES = "unsafe_changes"
"""In a card's provenance: the keys of `augmentation` that were left out, each with a class that
it would erase."""

_NO_CHANGE = Augmentation()
_MOVING = ("zoom", "stretch", "rotate")
_OF_A_SHARE = ("greyscale", *distorting.DISTORTIONS)
_CHANGES = (*_MOVING, "flip", "colour", *_OF_A_SHARE)
_THUMBNAIL_WIDTH = 3 * THUMBNAIL_SIDE**2
_FOLDS, _IMAGES_A_CLASS = 4, 16
_LEAST_RECOGNISED = 0.7
_STANDARD_ERRORS = 1.5

log = logging.getLogger(__name__)


def unsafe_changes(
    augmentation: Augmentation,
    table: ImageTable,
    backbone: Backbone,
    runtime: RuntimeSettings,
) -> dict[str, str]:
    """Each change is tried alone, and at its strongest."""
    asked = [key for key in _CHANGES if getattr(augmentation, key) != getattr(_NO_CHANGE, key)]
    # Thumbnails lose a class whenever its pixels move, so they cannot judge that.
    asked = [key for key in asked if backbone.card.pretrained or key not in _MOVING]
    if not (asked and augmentation.checked):
        return {}
    rows = sample_of_classes(table.known_labels, _IMAGES_A_CLASS)
    labels, images = table.known_labels[rows], table.labelled.select(rows.tolist())
    plain, found = _features(images, _NO_CHANGE, backbone, runtime), {}
    before = [_margins([each], labels) for each in plain]
    for key in asked:
        strength = 1.0 if key in _OF_A_SHARE else getattr(augmentation, key)
        change = _NO_CHANGE.model_copy(update={key: strength, "fill": augmentation.fill})
        changed = _features(images, change, backbone, runtime)[: 1 if key in _MOVING else None]
        after = [_margins(both, labels) for both in zip(plain, changed, strict=False)]
        if (erased := erased_class(before[: len(after)], after, labels)) is not None:
            found[key] = table.classes[erased]
    return ranks.from_first(found)


def with_reference_views(augmentation: Augmentation) -> Augmentation:
    """Also the changes that the reference features make."""
    zoom = (1.0, 1 / VIEWS[1].share) if augmentation.zoom == _NO_CHANGE.zoom else augmentation.zoom
    return augmentation.model_copy(update={"zoom": zoom, "flip": True, "greyscale": 1.0})


def with_typical_moves(augmentation: Augmentation) -> Augmentation:
    """What to try for strong views, from whose milder half a whole network still learns a class."""
    zoom, stretch = tuple(each**0.5 for each in augmentation.zoom), augmentation.stretch**0.5
    halved = {"zoom": zoom, "stretch": stretch, "rotate": augmentation.rotate / 2}
    return augmentation.model_copy(update=halved)


def without(unsafe: Mapping[str, str], settings: TrainingSettings) -> TrainingSettings:
    off = {key: getattr(_NO_CHANGE, key) for key in unsafe}
    for key, name in unsafe.items():
        if getattr(settings.augmentation, key) != off[key]:
            log.info("The augmentation '%s' is left out, as it would erase '%s'.", key, name)
    augmentation = settings.augmentation.model_copy(update=off)
    return settings.model_copy(update={"augmentation": augmentation})


def erased_class(before: list[Tensor], after: list[Tensor], labels: Tensor) -> int | None:
    """One that loses over half of its margin, in each kind of features that recognises it."""
    for label in (torch.bincount(labels) >= _FOLDS).nonzero()[:, 0].tolist():
        own = labels == label
        losses = [
            _above_zero(plain[own] / 2 - changed[own])
            for plain, changed in zip(before, after, strict=True)
            if (plain[own] > 0).float().mean() >= _LEAST_RECOGNISED
        ]
        if losses and min(losses) > _STANDARD_ERRORS:
            return label
    return None


def _above_zero(values: Tensor) -> float:
    """The mean, in standard errors."""
    return float(values.mean() / values.std().clamp(min=1e-6)) * len(values) ** 0.5


def _margins(views: Sequence[Tensor], labels: Tensor) -> Tensor:
    """By how much each image's class leads in the last view, for a probe of the other images.

    The probe learns from all views. So a change may look new to it, if the class still shows.
    """
    wanted, folds = F.one_hot(labels).float(), torch.arange(len(labels)) % _FOLDS
    scores = torch.zeros_like(wanted)
    for held in (folds == each for each in range(_FOLDS)):
        features = torch.cat([each[~held] for each in views])
        answers, centre = wanted[~held].repeat(len(views), 1), features.mean(dim=0)
        features, answers = features - centre, answers - answers.mean(dim=0)
        penalty = len(views) * float(features.square().sum(dim=1).mean()) + 1e-6
        if len(features) < features.shape[1]:  # the same weights, from the smaller matrix
            weights = features.T @ solve_ridge(features.T, penalty, answers)
        else:
            weights = solve_ridge(features, penalty, features.T @ answers)
        scores[held] = (views[-1][held] - centre) @ weights
    return (scores * wanted).sum(dim=1) - scores.masked_fill(wanted > 0, -torch.inf).amax(dim=1)


def _features(
    images: ImageSet, change: Augmentation, backbone: Backbone, runtime: RuntimeSettings
) -> list[Tensor]:
    """The pretrained network's, if any, and thumbnails, for the colours that it ignores."""
    seen, pretrained = backbone.card.preprocessing, backbone.untrained()
    canvas = {"size": canvas_side(seen.size, change, False), "mean": (0,) * 3, "std": (1,) * 3}
    loader, hashes = runtime.loader(seen.model_copy(update=canvas)), images.pixel_hashes()

    def compute(rows: Tensor) -> Iterator[Tensor]:
        network = pretrained().to(loader.device) if pretrained else None
        seeds = [int(hashes[row][:16], 16) for row in rows.tolist()]
        randoms = [np.random.default_rng(each) for each in seeds]
        effects = strongest_effects(change, randoms)
        chances = torch.tensor(np.stack([each.random(distorting.CHANCES) for each in randoms]))
        look = partial(_changed_features, network, backbone, change)
        precision = (
            fastest_precision(loader.device, network.num_features) if network else torch.float32
        )
        views = loader.views(images, rows=rows)
        yield replace(loader, precision=precision).scan(
            look, views, chances.float(), *effects, quiet=True
        )[0]

    if pretrained is None:
        return [next(compute(torch.arange(len(images))))]
    identity = [*backbone.identity(loader.device), change.model_dump()]
    joined = FeatureStore(__name__, identity).complete(hashes, compute)
    return [*joined.tensor_split([-_THUMBNAIL_WIDTH], dim=1)]


def _changed_features(
    network: Network | None,
    backbone: Backbone,
    change: Augmentation,
    canvases: Tensor,
    chances: Tensor,
    *effects: Tensor,
) -> list[Tensor]:
    seen = backbone.card.preprocessing
    with autocast(canvases.device, torch.float32):
        views = augment(canvases, Effects(*effects), seen.size, change)
        views = distorting.distort(views, chances, _any_styles().to(views.device), change)
    views = normalise(views, *views.new_tensor([seen.mean, seen.std]))
    if network is None:
        return thumbnails(views)
    # The class token hardly tells left from right, and the mean patch of each quarter does.
    quarters = F.adaptive_avg_pool2d(feature_map(network, views).float().cpu(), 2)
    return [torch.cat([quarters.flatten(1), *thumbnails(views)], dim=1)]


def _any_styles() -> Tensor:
    """The target's would tie an image's cached features to its task."""
    chances = torch.rand(64, 2, 3, generator=torch.Generator().manual_seed(0))
    return torch.tensor([[0.1], [0.3]]) + chances * torch.tensor([[0.15], [0.4]])
