"""Choosing the device, and the precision that it is fastest in."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import torch

from pcam.errors import UserError, is_out_of_memory

_LEAST_WIDTH = 256  # on a CPU, casting costs a narrower network what bfloat16 would save
_MATCHING = "Install a PyTorch and a driver that suit it"
_FOR_FEATURES: ContextVar[torch.device | None] = ContextVar("for_features", default=None)

log = logging.getLogger(__name__)


def pick_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA, MPS or the CPU: the first that works. Under torchrun, a GPU to each rank."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        present["cuda"] = present["cuda"] and _first_gpu_works()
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
    if fault := _gpu_fault(index):
        raise UserError(
            f"PyTorch cannot use GPU number {index} ({fault}). {_MATCHING}, or ask for the "
            "device cpu."
        )
    torch.cuda.set_device(index)
    return torch.device(kind, index)


@cache
def _first_gpu_works() -> bool:
    """Ranks never fall back, as each would have to, and all try only their own GPU."""
    if "LOCAL_RANK" in os.environ or not (fault := _gpu_fault(0)):
        return True
    log.warning("PyTorch cannot use the GPU (%s), so the CPU is used. %s.", fault, _MATCHING)
    return False


@cache
def _gpu_fault(index: int) -> str | None:
    """PyTorch calls a GPU available though it has no kernels for it."""
    try:
        torch.ones(1, device=f"cuda:{index}").add(1).item()
    except RuntimeError as error:
        if is_out_of_memory(error) or "busy" in str(error):
            raise UserError(
                f"GPU number {index} is full or taken. End what holds it, or ask for another "
                "device, such as cuda:1 or cpu."
            ) from None
        return str(error).strip().partition("\n")[0]
    return None


@contextmanager
def working_on(device: torch.device | None) -> Iterator[None]:
    """Within it, searches, regressions and propagation do their heavy work on `device`.

    Their arguments and results stay on the CPU, so the device holds one step's features at most.
    """
    before = _FOR_FEATURES.set(device)
    try:
        yield
    finally:
        _FOR_FEATURES.reset(before)


def working_device() -> torch.device:
    return _FOR_FEATURES.get() or torch.device("cpu")


def seed_generators(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would also take a stack trace for each kind of device not in use."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # oneDNN can be told to leave instructions unused, and then imitates them slowly.
    allowed = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL"
    if not re.search("ALL|DEFAULT|BF16|FP16|AMX|AVX10", allowed.upper()):
        return False
    return device.type == "cpu" and any(map(cpu_facts().get, ("avx512_bf16", "amx_bf16")))


def cpu_facts() -> Mapping[str, object]:
    """Empty where torch is too old to say."""
    return getattr(torch.cpu, "get_capabilities", dict)()


def fastest_precision(device: torch.device, width: int) -> torch.dtype:
    """For a network whose tokens have `width` channels."""
    if device.type == "cuda":
        return torch.bfloat16 if has_bfloat16(device) else torch.float16
    return torch.bfloat16 if has_bfloat16(device) and width >= _LEAST_WIDTH else torch.float32


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    reduced = precision != torch.float32
    return torch.autocast(device.type, precision if reduced else None, reduced)
