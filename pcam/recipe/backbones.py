"""A backbone that is ready to start from, however often a new ViT is wanted."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import torch
from pydantic import Field, PositiveFloat
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from pcam.data.views import Preprocessing
from pcam.devices import has_bfloat16
from pcam.settings import Settings
from pcam.vit.architecture import Architecture, add_head, create_vit
from pcam.vit.backbone import BackboneSettings, load_backbone


class PreprocessingSettings(Settings):
    """What the user may choose. By default, the mean and deviation are the backbone's."""

    centre_crop: float = Field(default=1.0, gt=0, le=1)
    mean: tuple[float, float, float] | None = None
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None


class BackboneCard(Settings):
    name: str
    pretrained: bool
    blocks: int
    architecture: Architecture
    preprocessing: Preprocessing
    origin: dict[str, str] = Field(default_factory=dict)

    @property
    def starting_weights(self) -> dict[str, str]:
        """For a model's provenance."""
        return {"name": self.name, **(self.origin if self.pretrained else {"weights": "random"})}


@dataclass(frozen=True)
class PreparedBackbone:
    card: BackboneCard
    weights: Callable[[], Mapping[str, Tensor]]
    """Called only for a pretrained backbone."""

    def new_vit(self, classes: int) -> VisionTransformer:
        """With a new head. Random weights come from torch's seed."""
        vit = create_vit(self.card.architecture, 0, blank=self.card.pretrained)
        if self.card.pretrained:
            vit.load_state_dict(self.weights())
        add_head(vit, classes, self.card.architecture.options.neck)
        return vit

    def identity(self, device: torch.device) -> list[object]:
        """All that decides its pretrained features of an image."""
        weights = hashlib.sha256()
        for _, weight in sorted(self.weights().items()):
            weights.update(weight.float().contiguous().numpy().data)
        shape = self.card.model_dump(mode="json", include={"architecture", "preprocessing"})
        return [weights.hexdigest(), shape, device.type, has_bfloat16(device)]

    def untrained(self, size: int | None = None) -> Callable[[], nn.Module] | None:
        """Makes the pretrained ViT when first called, as most methods never need it."""
        if not self.card.pretrained:
            return None
        return cache(lambda: resized(self.new_vit(1), size).eval())


def prepare_backbone(
    settings: BackboneSettings, preprocessing: PreprocessingSettings | None
) -> PreparedBackbone:
    """Downloads and converts the weights, so that nothing later needs the network."""
    loaded, chosen = load_backbone(settings), preprocessing or PreprocessingSettings()
    facts = {"size": settings.image_size, "mean": loaded.mean, "std": loaded.std}
    card = BackboneCard(
        name=settings.name,
        pretrained=settings.weights != "random",
        blocks=len(loaded.vit.blocks),
        architecture=loaded.architecture,
        origin=loaded.origin,
        preprocessing=Preprocessing.model_validate(facts | chosen.model_dump(exclude_none=True)),
    )
    return PreparedBackbone(card, loaded.vit.state_dict)


def resized(vit: VisionTransformer, size: int | None) -> VisionTransformer:
    if size not in (None, vit.patch_embed.img_size[0]):
        vit.set_input_size(img_size=(size, size))
    return vit
