"""Reference features: ones that no candidate has trained, for pseudo-labels and the verdict."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.data.views import within
from pcam.devices import fastest_precision
from pcam.encoders.backbone import Backbone
from pcam.encoders.feature_store import FeatureStore
from pcam.networks.architecture import Network
from pcam.networks.layers import run_network
from pcam.progress import track
from pcam.runtime import RuntimeSettings
from pcam.settings import Settings

THUMBNAIL_SIDE = 8
_IMAGES_A_FILE = 8192


class View(NamedTuple):
    share: float
    """Of each side."""
    changes: frozenset[str] = frozenset()
    """As the keys of `augmentation` call them."""


VIEWS = (
    View(1.0),
    View(0.75, frozenset({"zoom", "flip"})),
    View(0.88, frozenset({"zoom", "greyscale"})),
)


class ReferenceSettings(Settings):
    views: int = Field(default=1, ge=1, le=len(VIEWS))
    """Averaging a closer, mirrored view and a grey one weakens background and style."""


class ReferenceFeatures:
    """Call it with boxes, or none, for a domain's features within them.

    They are those of the network that `pretrained` makes, or thumbnails where there is none. Views
    with `unsafe` changes are left out.
    """

    def __init__(
        self,
        images: ImageSet,
        loader: Loader,
        pretrained: Callable[[], Network] | None,
        settings: ReferenceSettings | None = None,
        whole: Tensor | None = None,
        unsafe: Collection[str] = (),
    ) -> None:
        self._views, self._loader, self._pretrained = loader.views(images), loader, pretrained
        asked = VIEWS[: (settings or ReferenceSettings()).views]
        self._kinds, self._whole = [v for v in asked if v.changes.isdisjoint(unsafe)], whole
        self._cropped: tuple[Tensor, Tensor] | None = None

    def __call__(self, boxes: Tensor | None = None) -> Tensor:
        if boxes is None or torch.allclose(boxes, self._views.boxes):
            if self._whole is None:
                self._whole = self.each_view().mean(dim=1)
            return self._whole
        if self._cropped is None or not torch.equal(boxes, self._cropped[0]):
            self._cropped = boxes, self.each_view(boxes).mean(dim=1)
        return self._cropped[1]

    def each_view(self, boxes: Tensor | None = None) -> Tensor:
        """(images, views, width)."""
        boxes = self._views.boxes if boxes is None else boxes
        if self._pretrained is None:
            return self._loader.scan(thumbnails, replace(self._views, boxes=boxes))[0][:, None]
        network, found = self._pretrained().to(self._loader.device), []
        precision = fastest_precision(self._loader.device, network.num_features)
        loader = replace(self._loader, precision=precision)
        for share, changes in self._kinds:
            mirrored, grey = "flip" in changes, "greyscale" in changes
            centre = (1 + share * torch.tensor([-1, -1, 1, 1])) / 2
            views = replace(self._views, boxes=within(boxes, centre), mirrored=mirrored, grey=grey)
            found.append(F.normalize(loader.scan(partial(run_network, network), views)[0], dim=1))
        return torch.stack(found, dim=1)


def mean_of_views(features: Tensor, unsafe: Collection[str]) -> Tensor:
    """From `each_view` of the first of `VIEWS`, without those that have `unsafe` changes."""
    safe = [view.changes.isdisjoint(unsafe) for view in VIEWS[: features.shape[1]]]
    return features[:, torch.tensor(safe)].mean(dim=1)


def thumbnails(images: Tensor) -> list[Tensor]:
    return [F.adaptive_avg_pool2d(images.cpu(), THUMBNAIL_SIDE).flatten(1)]


def domain_reference(
    images: ImageSet,
    backbone: Backbone,
    settings: ReferenceSettings,
    runtime: RuntimeSettings,
) -> Tensor:
    """(images, views, width), from the user's cache if it can. Each task takes `mean_of_views`."""
    loader, pretrained = runtime.loader(backbone.card.preprocessing), backbone.untrained()
    if pretrained is None:  # thumbnails are not worth keeping
        return ReferenceFeatures(images, loader, None).each_view()

    def compute(missing: Tensor) -> Iterator[Tensor]:
        parts = missing.split(_IMAGES_A_FILE)
        for rows in track(parts, "reference features", len(parts)):
            chosen = images.select(rows.tolist())
            yield ReferenceFeatures(chosen, loader, pretrained, settings).each_view()

    identity = [*backbone.identity(loader.device), settings.views]
    return FeatureStore(__name__, identity).complete(images.pixel_hashes(), compute)
