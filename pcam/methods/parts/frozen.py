"""A method that trains no network: frozen encoders, and one linear head over their features."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from pcam.encoders.frozen import Encoder, encoding_precision
from pcam.encoders.settings import EncoderCard
from pcam.labelling.linear import Head
from pcam.labelling.teachers import Teachers
from pcam.methods.base import Inference, Predictor, Weights, whole_images
from pcam.networks.architecture import Architecture
from pcam.settings import Settings


class FrozenSettings(Settings):
    """A saved model's. The user chooses the encoders under `teachers`."""

    encoders: list[EncoderCard] = Field(default_factory=list)


class FrozenMethod(Predictor):
    """It takes images from 0 to 1, which each encoder normalises for itself."""

    Settings = FrozenSettings
    weight: Tensor
    bias: Tensor

    def __init__(
        self, encoders: Sequence[Encoder], head: Head, left_out: float | None = None
    ) -> None:
        super().__init__()
        self.encoders, self._left_out = nn.ModuleList(encoders), left_out
        self.cards = [encoder.card for encoder in encoders]
        self.settings = FrozenSettings(encoders=self.cards)
        self.register_buffer("weight", head.weight)
        self.register_buffer("bias", head.bias)

    @classmethod
    def choose(cls, cards: Sequence[EncoderCard]) -> list[EncoderCard]:
        """The teachers that this method uses."""
        return list(cards)

    @classmethod
    def head(cls, teachers: Teachers, fitted: Weights) -> tuple[Head, float | None]:
        """With its left-out score. `fitted` are the labellers' weights."""
        raise NotImplementedError

    def fastest_precision(self, device: torch.device) -> torch.dtype:
        return encoding_precision(device)

    def images_at_once(self, size: int) -> int:
        return 1

    def infer(self, images: Tensor) -> Inference:
        return self.infer_features([encoder(images) for encoder in self.encoders])

    def infer_features(self, features: Sequence[Tensor]) -> Inference:
        """The patches only enter the logits, as they would drown the unit features."""
        both = zip(features, self.cards, strict=True)
        unit = torch.cat([each for each, card in both if not card.patches], dim=1)
        return whole_images(unit, Head(self.weight, self.bias)(torch.cat([*features], dim=1)))

    def left_out_score(self) -> float | None:
        return self._left_out

    def stored_weights(self) -> dict[str, Tensor]:
        weights = {"weight": self.weight, "bias": self.bias}
        for number, encoder in enumerate(self.encoders):
            assert isinstance(encoder, Encoder)
            weights |= {f"encoders.{number}.{k}": v for k, v in encoder.stored_weights().items()}
        return weights

    @classmethod
    def restore(
        cls, architecture: Architecture | None, classes: int, settings: Any, weights: Weights
    ) -> Self:
        encoders = []
        for number, card in enumerate(settings.encoders):
            prefix = f"encoders.{number}."
            own = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
            encoders.append(Encoder.restore(card, own))
        if not (
            encoders and {"weight", "bias"} <= weights.keys() and len(weights["bias"]) == classes
        ):
            raise RuntimeError("The head does not fit the classes.")
        return cls(encoders, Head(weights["weight"], weights["bias"]))
