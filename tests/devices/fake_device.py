"""A device that computes on the CPU, and is as strict as CUDA about where tensors lie.

Registering it changes torch for good, so only `on_fake_device.py` does, in its own process.
"""

from collections import Counter
from functools import partial

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
CALLS = Counter()
"""The operations that have run on it, by name."""


class _Backend(_DummyBackendModule):
    def manual_seed(self, seed):
        pass

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


_setup_privateuseone_for_python_backend("pretend", _Backend())
FAKE = torch.device("pretend", 0)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        made = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=FAKE
        )
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.held!r})"


def _empty(shape, *stride, dtype=None, **_):
    return OnDevice(
        torch.empty_strided(shape, *stride, dtype=dtype)
        if stride
        else torch.empty(shape, dtype=dtype)
    )


def _copy_from(source, destination, non_blocking=False):
    destination.held.copy_(source)
    return destination


def _made_there(operation, *args, **kwargs):
    return _run(operation, args, kwargs)


_kernels = torch.library.Library("aten", "IMPL")
_kernels.impl("empty.memory_format", _empty, "PrivateUse1")
_kernels.impl("empty_strided", _empty, "PrivateUse1")
_kernels.impl("_copy_from", _copy_from, "PrivateUse1")
_kernels.impl("arange.start_step", partial(_made_there, aten.arange.start_step), "PrivateUse1")
_kernels.impl("arange.start", partial(_made_there, aten.arange.start), "PrivateUse1")
_kernels.impl("arange", partial(_made_there, aten.arange.default), "PrivateUse1")
torch.__future__.set_overwrite_module_params_on_conversion(True)


def _asks_for_it(kwargs):
    return getattr(kwargs.get("device"), "type", None) == FAKE.type


def _run(operation, args, kwargs):
    CALLS[operation.overloadpacket.__name__] += 1
    _refuse_mixing(operation, args, kwargs)
    stays = _asks_for_it(kwargs) or kwargs.get("device") is None
    held, options = tree_map(lambda x: x.held if isinstance(x, OnDevice) else x, (args, kwargs))
    found = operation(*held, **options | ({"device": "cpu"} if _asks_for_it(kwargs) else {}))
    if operation is aten.copy_.default:
        return args[0]
    if not stays:
        return found
    found = tree_map(lambda x: OnDevice(x) if isinstance(x, torch.Tensor) else x, found)
    return return_and_correct_aliasing(operation, args, kwargs, found)


def _refuse_mixing(operation, args, kwargs):
    """CUDA takes the CPU's tensors only as scalars, as indices, and to copy them."""
    if operation in (aten.copy_.default, aten._to_copy.default):
        return
    if operation.overloadpacket in _INDEXING:
        args = [args[0], *args[2:]]
    if kwargs.get("generator") is not None or any(
        type(each) is not OnDevice and isinstance(each, torch.Tensor) and each.ndim
        for each in tree_leaves((args, kwargs))
    ):
        raise RuntimeError(f"{operation} mixes the CPU and the device.")
