"""Choosing the device."""

import os

import torch

from pcam.errors import UserError


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA, MPS or the CPU: the first there is. Under torchrun, a GPU to each rank."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, there in present.items() if there)
    kind, _, number = name.partition(":")
    if not present.get(kind) or (number and not number.isdecimal()):
        usable = ", ".join(kind for kind, there in present.items() if there)
        raise UserError(f"This machine has no device '{name}'. Use auto or one of: {usable}.")
    if kind != "cuda":
        return torch.device(kind)
    index = int(number or 0) + int(os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise UserError(
            f"There is no GPU number {index}: this machine shows {torch.cuda.device_count()}. "
            "Ask for another device, or fewer processes."
        )
    torch.cuda.set_device(index)
    return torch.device(kind, index)
