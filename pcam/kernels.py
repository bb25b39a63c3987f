"""Inference on a CPU's fastest kernels, with answers that do not depend on the batch.

Torch sends float32 products to MKL, which is slow on AMD's processors, and lays weights out anew
for every product. Here they go to oneDNN, with weights that are laid out once.

A library may order its sums by an operand's shape, and in bfloat16 that would show in the
probabilities. So a product is taken an image at a time, unless the batch's gives the same bits.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function_unary
from torch.utils.weak import WeakIdKeyDictionary

from pcam.devices import autocast

Product = Callable[..., Tensor]

_LEAST_WEIGHTS = 4096  # for fewer, oneDNN's call costs more than it saves in float32
_WEIGHTS_WATCHED = 61
_TELLING_SUMS = 2**17  # among so many, another order rounds dozens the other way
_MOST_DRAWS = 8
_USUAL_ROWS = 128


class _Packed(NamedTuple):
    version: int
    sample: Tensor
    """Fused optimisers and `.data` change weights without raising their version."""
    weight: Tensor


_PRECISIONS = (torch.float32, torch.bfloat16)
_PACKED = {each: WeakIdKeyDictionary() for each in (*_PRECISIONS, torch.float64)}
_SAME_IN_A_BATCH: dict[str, bool] = {}


@contextmanager
def inferring(device: torch.device, precision: torch.dtype) -> Iterator[None]:
    """Without gradients, and in `precision` where that is safe."""
    usable = device.type == "cpu" and precision in _PRECISIONS and _has_onednn()
    with torch.no_grad(), autocast(device, precision), _OneDNN() if usable else nullcontext():
        yield


def linear_and_gelu(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Within `inferring`, they are one kernel."""
    if has_torch_function_unary(rows):
        return handle_torch_function(linear_and_gelu, (rows,), rows, weight, bias)
    return F.gelu(F.linear(rows, weight, bias))


def _has_onednn() -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return is_x86 and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


class _OneDNN(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in _REDUCED and args and not torch.is_grad_enabled():
            func = (_REDUCED if torch.is_autocast_enabled("cpu") else _FULL).get(func, func)
        return func(*args, **(kwargs or {}))


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: bool = False) -> Tensor:
    reduced = torch.is_autocast_enabled("cpu")
    is_usual = rows.ndim > 2 == weight.ndim and rows.dtype in _PRECISIONS and rows.numel()
    if not is_usual or (not reduced and weight.numel() < _LEAST_WEIGHTS):
        # A head's logits need more digits than bfloat16 has.
        sums = _exactly(F.linear, rows, weight, bias) if reduced else F.linear(rows, weight, bias)
        return F.gelu(sums) if gelu else sums
    precision = torch.bfloat16 if reduced else rows.dtype
    others: list[Any] = [_packed(weight, precision), None if bias is None else bias.to(precision)]
    others += ["gelu", [], "none"] if gelu else ["none", [], ""]
    product = torch.ops.mkldnn._linear_pointwise.default
    return _as_if_alone(product, [rows], others) if reduced else product(rows, *others)


def _packed(weight: Tensor, precision: torch.dtype) -> Tensor:
    if not isinstance(weight, nn.Parameter) or weight.is_inference():
        return weight.to(precision).contiguous()
    sample = weight.flatten()[:: weight.numel() // _WEIGHTS_WATCHED + 1]
    known = _PACKED[precision].get(weight)
    if not (known and known.version == weight._version and torch.equal(known.sample, sample)):
        laid_out = weight.to(precision)
        if weight.ndim == 2:
            laid_out = torch.ops.mkldnn._reorder_linear_weight(laid_out, _USUAL_ROWS)
        known = _PACKED[precision][weight] = _Packed(weight._version, sample.clone(), laid_out)
    return known.weight


def _convolution(images: Tensor, *others: Any, **options: Any) -> Tensor:
    if options:
        return _by_image(partial(F.conv2d, **options), [images], others)
    if others[0].shape[1:] == images.shape[1:] == (images.shape[1], 1, 1):
        weight = _packed(others[0], torch.float64).flatten(1)
        pooled = _exactly(F.linear, images.flatten(1), weight, *others[1:2])
        return pooled.bfloat16()[..., None, None]
    reduced = [each.bfloat16() if isinstance(each, Tensor) else each for each in others]
    return _as_if_alone(F.conv2d, [images.contiguous(memory_format=torch.channels_last)], reduced)


def _full_convolution(images: Tensor, *others: Any, **options: Any) -> Tensor:
    """On one thread, torch would leave the pointwise ones to MKL."""
    is_usual = len(others) == 6 and all(isinstance(each, tuple) for each in others[2:5])
    if not is_usual or images.ndim != 4 or images.dtype != torch.float32:
        return F.conv2d(images, *others, **options)
    weight, bias, stride, padding, dilation, groups = others
    images = images.contiguous(memory_format=torch.channels_last)
    return torch.mkldnn_convolution(images, weight, bias, padding, stride, dilation, groups)


def _exactly(product: Product, *arguments: Any, **options: Any) -> Tensor:
    """For small or rare products. The order of sums in float64 is lost in rounding them."""
    doubles = (each.double() if isinstance(each, Tensor) else each for each in arguments)
    return product(*doubles, **options).float()


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    if left.ndim == right.ndim > 2:
        count = max(len(left), len(right))
        both = [each.expand(count, *each.shape[1:]) for each in (left, right)]
        return _as_if_alone(torch.matmul, both)
    if left.ndim > 2 >= right.ndim:
        return _as_if_alone(torch.matmul, [left], [right])
    return _exactly(torch.matmul, left, right)


def _attention(query: Tensor, key: Tensor, value: Tensor, *others: Any, **options: Any) -> Tensor:
    """In bfloat16, two plain products take half the time of torch's fused kernel."""
    special = (value for name, value in options.items() if name != "scale")
    if others or any(isinstance(each, Tensor) or each for each in special):
        return F.scaled_dot_product_attention(query, key, value, *others, **options)
    scale = options.get("scale") or query.shape[-1] ** -0.5
    return _matmul(_matmul(query * scale, key.mT).softmax(dim=-1), value)


def _as_if_alone(product: Product, batches: Sequence[Tensor], others: Sequence[Any] = ()) -> Tensor:
    """In bfloat16. `batches` have a row for each image, and `others` are the further arguments."""
    batches = [each.bfloat16() for each in batches]
    if len(batches[0]) > 1:
        layouts = [(each.shape, each.stride()) for each in batches]
        shapes = [each.shape if isinstance(each, Tensor) else each for each in others]
        kind = repr([product, layouts, shapes, torch.get_num_threads()])
        if kind not in _SAME_IN_A_BATCH:
            _SAME_IN_A_BATCH[kind] = _sums_alike(product, batches, others)
        if _SAME_IN_A_BATCH[kind]:
            return product(*batches, *others)
    return _by_image(product, batches, others)


def _sums_alike(product: Product, batches: Sequence[Tensor], others: Sequence[Any]) -> bool:
    """On noise, since a blank image would hide a difference."""
    random, compared = torch.Generator().manual_seed(0), 0
    for _ in range(_MOST_DRAWS):
        noise = [torch.empty_like(each).uniform_(-1, 1, generator=random) for each in batches]
        whole = product(*noise, *others)
        sums = int(whole.count_nonzero())
        if sums * _MOST_DRAWS < _TELLING_SUMS:
            break
        if not torch.equal(whole, _by_image(product, noise, others)):
            break
        if (compared := compared + sums) >= _TELLING_SUMS:
            return True
    return False


def _by_image(product: Product, batches: Sequence[Tensor], others: Sequence[Any]) -> Tensor:
    if len(batches[0]) == 1:
        return product(*batches, *others)
    images = zip(*(each.split(1) for each in batches), strict=True)
    return torch.cat([product(*each, *others) for each in images])


_RARE = (torch.bmm, torch.baddbmm, torch.einsum, F.conv1d)
_FULL: dict[Callable[..., Any], Product] = {
    F.linear: _linear,
    linear_and_gelu: partial(_linear, gelu=True),
    F.conv2d: _full_convolution,
}
_REDUCED: dict[Callable[..., Any], Product] = {
    **_FULL,
    F.conv2d: _convolution,
    F.scaled_dot_product_attention: _attention,
    **dict.fromkeys((torch.matmul, Tensor.matmul, Tensor.__matmul__), _matmul),
    **{each: partial(_exactly, each) for each in _RARE},
}
