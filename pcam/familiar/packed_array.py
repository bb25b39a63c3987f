"""An array of numbers within a model's card."""

import base64
import math
from typing import Self

import numpy as np
import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor

from pcam.settings import Settings

_HALF = np.dtype("<f2")


class PackedArray(Settings):
    shape: list[PositiveInt]
    float16: str
    """Little-endian, as base64."""

    @classmethod
    def of(cls, values: Tensor) -> Self:
        content = values.numpy().astype(_HALF).tobytes()
        return cls(shape=[*values.shape], float16=base64.b64encode(content).decode())

    def tensor(self) -> Tensor:
        return torch.tensor(self._numbers().astype(np.float32).reshape(self.shape))

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self._numbers()) != math.prod(self.shape):
            raise ValueError("Its numbers do not fill its shape.")
        return self

    def _numbers(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.float16, validate=True), _HALF)
