"""Reading weights from a file, without running any code in it."""

from pathlib import Path

from timm.models import load_state_dict
from torch import Tensor

from pcam.errors import UserError


def read_weights(path: Path) -> dict[str, Tensor]:
    """A safetensors file, or a state dict saved by torch, alone or in a training checkpoint."""
    refusal = UserError(
        f"{path} is not a file of plain weights. Copy it again if it is incomplete, or save the "
        "state dict alone, as safetensors."
    )
    try:
        weights = load_state_dict(str(path), weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # the unpickler meets damage with many kinds of exception
        raise refusal from error
    if not all(isinstance(value, Tensor) for value in weights.values()):
        raise refusal
    return weights
