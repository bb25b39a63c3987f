"""The other baseline: only a head is trained, on the source's frozen features."""

from typing import Literal, Self

from timm.models.vision_transformer import VisionTransformer

from pcam.methods.base import MethodSettings
from pcam.methods.source_only import SourceOnly
from pcam.networks.architecture import heads


class LinearProbeSettings(MethodSettings):
    start: Literal["source", "pretrained"] = "pretrained"


class LinearProbe(SourceOnly):
    Settings = LinearProbeSettings

    def __init__(self, vit: VisionTransformer, settings: LinearProbeSettings | None = None) -> None:
        super().__init__(vit, settings)
        vit.requires_grad_(False)
        for head in heads(vit):
            head.requires_grad_(True)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.vit.eval()  # frozen features have no stochastic depth
        return self


METHOD = LinearProbe
