"""How long and how a method is trained."""

import math
from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pcam.data.views import Augmentation
from pcam.errors import UserError
from pcam.settings import Fraction, Settings


class LengthBySize(Settings):
    epochs: PositiveFloat
    min_steps: PositiveInt
    max_steps: PositiveInt

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min_steps > self.max_steps:
            raise ValueError("min_steps cannot be above max_steps.")
        return self


class TrainingSettings(Settings):
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    """Passes over the larger domain, in place of `steps`."""
    by_size: LengthBySize | None = None
    """Epochs within bounds, which count where neither `steps` nor `epochs` is given."""
    batch_size: PositiveInt = 32
    """Images of each domain in a forward pass, over all processes."""
    accumulation: PositiveInt = 1
    optimiser: Literal["adamw", "sgd"] = "adamw"
    lr: PositiveFloat = 5e-5
    head_lr: PositiveFloat | None = None
    """For the head, if not `lr`."""
    discriminator_lr: PositiveFloat | None = None
    """For the layers that a method adds to the ViT, if not the head's."""
    bias_lr_factor: PositiveFloat = 1.0
    """Biases train at this many times their layer's rate."""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 1e-4
    warmup: Fraction = 0.1
    hold: Fraction = 0.0
    """The share of the steps, after the warm-up, for which the learning rate stays at its peak."""
    clip: PositiveFloat | None = 1.0
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    frozen_blocks: NonNegativeInt = 0
    frozen_norms: bool = False
    """Every batch normalisation keeps its weights and its statistics."""
    rounds: PositiveInt = 1
    """The target is predicted after each round, and pairs and boxes are refreshed between them."""
    keep: Literal["last", "best"] = "last"
    """`best` is the round that the label-free scores prefer."""
    augmentation: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if (self.steps and self.epochs) or not (self.steps or self.epochs or self.by_size):
            raise ValueError("give either steps or epochs, and set the other to null.")
        return self

    def batch_share(self, processes: int) -> int:
        if self.batch_size % processes:
            raise UserError(
                f"{processes} processes cannot share a batch_size of {self.batch_size}. "
                "Make it a multiple of their number."
            )
        return self.batch_size // processes

    def smaller_steps(self, processes: int) -> str:
        """What to set where a step does not fit in memory."""
        advice = "Set runtime.gradient_checkpointing to true, which changes no result"
        if self.batch_size % (2 * processes) or self.batch_size < 4 * processes:
            return f"{advice}, or lower backbone.image_size."
        return (
            f"{advice}. Or give this training a batch_size of {self.batch_size // 2} and an "
            f"accumulation of {2 * self.accumulation}, which keeps the images of each step."
        )

    def total_steps(self, images: int) -> int:
        a_step = self.batch_size * self.accumulation
        if self.epochs is not None:
            return math.ceil(self.epochs * images / a_step)
        if self.steps is not None or self.by_size is None:
            return self.steps or 1
        steps = math.ceil(self.by_size.epochs * images / a_step)
        return min(max(steps, self.by_size.min_steps), self.by_size.max_steps)
