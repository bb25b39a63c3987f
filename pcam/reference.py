"""Reference features: ones that no candidate has trained, for pseudo-labels and the verdict."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from pcam.data.image_set import ImageSet
from pcam.data.loading import Loader
from pcam.data.views import within
from pcam.devices import fastest_precision
from pcam.settings import Settings
from pcam.vit.architecture import check_supported
from pcam.vit.blocks import run_vit

_THUMBNAIL_SIDE = 8
# The share of each side that a view keeps, whether it is mirrored, and whether it is grey.
VIEWS = ((1.0, False, False), (0.75, True, False), (0.88, False, True))


class ReferenceSettings(Settings):
    views: int = Field(default=1, ge=1, le=len(VIEWS))
    """Averaging a closer, mirrored view and a grey one weakens background and style."""


class ReferenceFeatures:
    """Call it with boxes, or none, for a domain's features within them.

    They are those of the ViT that `pretrained` makes, or thumbnails where there is none.
    """

    def __init__(
        self,
        images: ImageSet,
        loader: Loader,
        pretrained: Callable[[], nn.Module] | None,
        settings: ReferenceSettings | None = None,
        whole: Tensor | None = None,
    ) -> None:
        self._views, self._loader, self._pretrained = loader.views(images), loader, pretrained
        self._settings, self._whole = settings or ReferenceSettings(), whole
        self._cropped: tuple[Tensor, Tensor] | None = None

    def __call__(self, boxes: Tensor | None = None) -> Tensor:
        if boxes is None or torch.allclose(boxes, self._views.boxes):
            if self._whole is None:
                self._whole = self._compute(self._views.boxes)
            return self._whole
        if self._cropped is None or not torch.equal(boxes, self._cropped[0]):
            self._cropped = boxes, self._compute(boxes)
        return self._cropped[1]

    def _compute(self, boxes: Tensor) -> Tensor:
        if self._pretrained is None:
            return self._loader.scan(_thumbnails, replace(self._views, boxes=boxes))[0]
        vit, found = check_supported(self._pretrained()).to(self._loader.device), []
        precision = fastest_precision(self._loader.device, vit.embed_dim)
        loader = replace(self._loader, precision=precision)
        for share, mirrored, grey in VIEWS[: self._settings.views]:
            centre = (1 + share * torch.tensor([-1, -1, 1, 1])) / 2
            views = replace(self._views, boxes=within(boxes, centre), mirrored=mirrored, grey=grey)
            found.append(F.normalize(loader.scan(partial(run_vit, vit), views)[0], dim=1))
        return torch.stack(found).mean(dim=0)


def _thumbnails(images: Tensor) -> list[Tensor]:
    return [F.adaptive_avg_pool2d(images.cpu(), _THUMBNAIL_SIDE).flatten(1)]
