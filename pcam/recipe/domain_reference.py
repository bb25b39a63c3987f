"""A domain's reference features. A backbone sees each image once on a machine."""

from collections.abc import Iterator

from torch import Tensor

from pcam.data.feature_cache import FeatureCache
from pcam.data.image_set import ImageSet
from pcam.progress import track
from pcam.recipe.backbones import PreparedBackbone
from pcam.reference import ReferenceFeatures, ReferenceSettings
from pcam.runtime import RuntimeSettings

_IMAGES_A_FILE = 8192


def domain_reference(
    images: ImageSet,
    backbone: PreparedBackbone,
    settings: ReferenceSettings,
    runtime: RuntimeSettings,
) -> Tensor:
    """(images, views, width). Each task takes `mean_of_views` of those that suit its classes."""
    loader, pretrained = runtime.loader(backbone.card.preprocessing), backbone.untrained()
    if pretrained is None:  # thumbnails are not worth keeping
        return ReferenceFeatures(images, loader, None).each_view()

    def compute(missing: Tensor) -> Iterator[Tensor]:
        parts = missing.split(_IMAGES_A_FILE)
        for rows in track(parts, "reference features", len(parts)):
            chosen = images.select(rows.tolist())
            yield ReferenceFeatures(chosen, loader, pretrained, settings).each_view()

    identity = [*backbone.identity(loader.device), settings.views]
    return FeatureCache(__name__, identity).complete(images.pixel_hashes(), compute)
