"""A domain's reference features. A backbone sees each image once on a machine."""

import hashlib
from collections.abc import Iterator

from torch import Tensor

from pcam.data.feature_cache import FeatureCache
from pcam.data.image_set import ImageSet
from pcam.devices import has_bfloat16
from pcam.progress import track
from pcam.recipe.backbones import PreparedBackbone
from pcam.reference import VIEWS, ReferenceFeatures, ReferenceSettings
from pcam.runtime import RuntimeSettings

_IMAGES_A_FILE = 8192


def domain_reference(
    images: ImageSet,
    backbone: PreparedBackbone,
    settings: ReferenceSettings,
    runtime: RuntimeSettings,
) -> Tensor:
    loader, pretrained = runtime.loader(backbone.card.preprocessing), backbone.untrained()
    if pretrained is None:  # thumbnails are not worth keeping
        return ReferenceFeatures(images, loader, None)()

    def compute(missing: Tensor) -> Iterator[Tensor]:
        parts = missing.split(_IMAGES_A_FILE)
        for rows in track(parts, "reference features", len(parts)):
            yield ReferenceFeatures(images.select(rows.tolist()), loader, pretrained, settings)()

    identity = [
        _weights_hash(backbone),
        backbone.card.model_dump(mode="json", include={"architecture", "preprocessing"}),
        VIEWS[: settings.views],
        (loader.device.type, has_bfloat16(loader.device)),  # these decide the precision
    ]
    return FeatureCache(__name__, identity).complete(images.pixel_hashes(), compute)


def _weights_hash(backbone: PreparedBackbone) -> str:
    found = hashlib.sha256()
    for _, weight in sorted(backbone.weights().items()):
        found.update(weight.float().contiguous().numpy().data)
    return found.hexdigest()
