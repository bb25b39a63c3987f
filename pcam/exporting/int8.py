"""A graph's large weights as 8-bit integers, and its matrix products in integers too.

The scales of activations are fixed from sample images. Scales that are found while predicting
would need none, but an answer would then depend on the rest of its batch.
"""

import tempfile
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike
from onnxscript import ir
from onnxscript.optimizer import remove_unused_nodes

_LEAST_WEIGHTS = 1024
_LEAST_OF_A_CONVOLUTION = 16_384  # smaller ones cost few bytes, and bear rounding worst
# With the full 127, x86 processors that lack VNNI overflow as they add two products.
_TOP_IN_A_PRODUCT = 64
_BALANCES = [tenths / 10 for tenths in range(11)]
_HEADROOM = 1.1
_TINY = 1e-8


class Channels(NamedTuple):
    """Of one activation, over the sample."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


def quantise(model: ir.Model, samples: Iterable[np.ndarray]) -> None:
    """Each sample is a batch for the input `images`."""
    _fold_splits(model.graph)
    products = [node for node in model.graph if _has_weights(node, "MatMul", _LEAST_WEIGHTS)]
    seen = _observe(model, [*dict.fromkeys(map(_activation, products))], samples)
    for node in products:
        _in_integers(node, seen[_activation(node)])
    for node in [*model.graph]:
        if _has_weights(node, "Conv", _LEAST_OF_A_CONVOLUTION):
            _store_in_integers(node)
    remove_unused_nodes(model)


def _fold_splits(graph: ir.Graph) -> None:
    """The exporter leaves a weight that is used in parts, as a last block's is, to the runtime."""
    for node in [*graph]:
        if node.op_type != "MatMul" or not (turning := _made_by(node.inputs[1], "Transpose")):
            continue
        if not (split := _made_by(part := turning.inputs[0], "Split")) or len(split.inputs) < 2:
            continue
        whole, sizes = _constant(split.inputs[0]), _constant(split.inputs[1])
        if whole is None or sizes is None or whole.ndim != 2:
            continue
        parts = np.split(whole, sizes.cumsum(), axis=split.attributes.get_int("axis") or 0)
        node.replace_input_with(1, _Tape(node, "part").constant(parts[split.outputs.index(part)].T))


def _made_by(value: ir.Value | None, operation: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type == operation else None


def _has_weights(node: ir.Node, operation: str, least: int) -> bool:
    if node.op_type != operation or (weights := _weights(node)) is None:
        return False
    return weights.size >= least and weights.ndim == {"MatMul": 2, "Conv": 4}[operation]


def _weights(node: ir.Node) -> np.ndarray | None:
    return _constant(node.inputs[1])


def _constant(value: ir.Value | None) -> np.ndarray | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def _activation(node: ir.Node) -> ir.Value:
    assert node.inputs[0] is not None
    return node.inputs[0]


def _observe(
    model: ir.Model, values: list[ir.Value], samples: Iterable[np.ndarray]
) -> dict[ir.Value, Channels]:
    if not values:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        model.graph.outputs.extend(values)
        ir.save(model, path := Path(folder, "observed.onnx"), external_data="weights")
        for _ in values:
            model.graph.outputs.pop()
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [value.name for value in values]
        found = [[*map(_moments, session.run(names, {"images": each}))] for each in samples]
    both = zip(values, zip(*found, strict=True), strict=True)
    return {value: _channels(*np.stack(moments, axis=1)) for value, moments in both}


def _moments(activation: np.ndarray) -> np.ndarray:
    rows = activation.reshape(-1, activation.shape[-1])
    return np.stack([rows.min(0), rows.max(0), rows.mean(0), np.square(rows).mean(0)])


def _channels(low: np.ndarray, high: np.ndarray, mean: np.ndarray, square: np.ndarray) -> Channels:
    centre = mean.mean(0)
    return Channels(low.min(0), high.max(0), centre, (square.mean(0) - centre**2).clip(0))


def _divisors(weights: np.ndarray, seen: Channels) -> np.ndarray:
    """Moves part of each channel's range into its weights (SmoothQuant, Xiao et al., 2023).

    The part is the one whose two roundings add the least variance to the product.
    """
    sizes = np.abs(weights)
    ours, theirs = np.maximum(seen.high, -seen.low), sizes.max(axis=1)
    # A channel that was silent in the sample need not be so in other images.
    ours, theirs = (np.maximum(each, 0.1 * np.median(each) + _TINY) for each in (ours, theirs))
    energy = np.square(weights).sum(axis=1)

    def noise(divisors: np.ndarray) -> float:
        of_rows = _grid(seen, divisors)[0] ** 2 * (divisors**2 @ energy)
        steps = (sizes * divisors[:, None]).max(axis=0) / _TOP_IN_A_PRODUCT
        return float(of_rows + np.square(steps).sum() * (seen.variance / divisors**2).sum())

    tried = (ours**balance / theirs ** (1 - balance) for balance in _BALANCES)
    return min(tried, key=noise)


def _grid(seen: Channels, divisors: np.ndarray) -> tuple[float, int]:
    """The step and the zero of the activation's 256 levels."""
    low, high = min((seen.low / divisors).min(), 0), max((seen.high / divisors).max(), _TINY)
    return float(_HEADROOM * (high - low) / 255), round(255 * -low / (high - low))


def _in_integers(node: ir.Node, seen: Channels) -> None:
    weights, tape = _weights(node), _Tape(node)
    assert weights is not None and node.graph is not None
    divisors = _divisors(weights, seen)
    step, zero = _grid(seen, divisors)
    whole, steps = _rounded(weights * divisors[:, None], _TOP_IN_A_PRODUCT, axes=(0,))
    mean_error = seen.mean @ (weights - whole * steps / divisors[:, None])

    origin, unit = tape.constant(np.uint8(zero)), tape.constant(np.float32(step))
    balanced = tape.op("Mul", _activation(node), tape.constant(np.float32(1 / divisors)))
    levels = tape.op("QuantizeLinear", balanced, unit, origin)
    sums = tape.op("MatMulInteger", levels, tape.constant(whole), origin)
    # In this form, onnxruntime fuses the product with its scale and its bias.
    scale = tape.op("Mul", unit, tape.constant(np.float32(steps[0])))
    product = tape.op("Mul", tape.op("Cast", sums, to=ir.DataType.FLOAT), scale)
    if (addition := _bias_after(node)) is not None:
        bias = tape.constant(np.float32(_weights(addition) + mean_error))
        addition.replace_input_with(1, bias)
    ir.convenience.replace_nodes_and_values(
        node.graph, node, [node], tape.nodes, node.outputs, [product]
    )


def _bias_after(node: ir.Node) -> ir.Node | None:
    user, *others = node.outputs[0].consumers()
    is_bias = user.op_type == "Add" and (bias := _weights(user)) is not None and bias.ndim == 1
    return user if is_bias and not others else None


def _store_in_integers(node: ir.Node) -> None:
    """The runtime turns them back into floats as it loads the file."""
    weights, tape = _weights(node), _Tape(node)
    assert weights is not None and node.graph is not None
    whole, steps = _rounded(weights, 127, axes=(1, 2, 3))
    floats = tape.op("Cast", tape.constant(whole), to=ir.DataType.FLOAT)
    node.replace_input_with(1, tape.op("Mul", floats, tape.constant(np.float32(steps))))
    node.graph.insert_before(node, tape.nodes)


def _rounded(weights: np.ndarray, top: int, axes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    steps = np.abs(weights).max(axis=axes, keepdims=True).clip(_TINY) / top
    return np.rint(weights / steps).astype(np.int8), steps


class _Tape:
    """New nodes and constants, named after the node whose work they do."""

    def __init__(self, node: ir.Node, purpose: str = "int8") -> None:
        assert node.graph is not None
        self._graph, self.nodes = node.graph, list[ir.Node]()
        self._names = (f"{node.outputs[0].name}.{purpose}.{number}" for number in count())

    def op(self, operation: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        output = ir.Value(name=next(self._names))
        self.nodes.append(ir.node(operation, inputs, attributes, outputs=[output]))
        return output

    def constant(self, values: ArrayLike) -> ir.Value:
        tensor = ir.tensor(np.asarray(values, order="C"), name=next(self._names))
        value = ir.val(tensor.name, tensor.dtype, np.shape(values), const_value=tensor)
        self._graph.register_initializer(value)
        return value
