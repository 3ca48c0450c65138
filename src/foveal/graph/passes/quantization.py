"""Runs float operators on the codes that their inputs were dequantized from.

A QDQ model spells each quantized operator as dequantize, a float operator, and quantize. Arithmetic
on several tensors keeps that spelling, and with it its rounding; fusion makes one kernel of it.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32, Array
from foveal.core.errors import InputError
from foveal.graph.build import apply, with_quantization
from foveal.graph.graph import Graph, Node, Value, constant
from foveal.graph.passes.reshapes import matching_runs
from foveal.ir.shapes import certainly_equal
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import (
    activation,
    convolution,
    elementwise,
    matrix,
    movement,
    pooling,
    reduction,
    softmaxes,
)
from foveal.ops.nn.conversion import astype, dequantize, quantize, reinterpret
from foveal.ops.nn.products import is_in_quanta_of, sum_scales

_REARRANGING: set[AnyOperator] = {
    movement.concatenate,
    movement.reshape,
    movement.strided_slice,
    movement.transpose,
}
_SELECTING: set[AnyOperator] = {
    *_REARRANGING,
    activation.clip,
    activation.relu,
    movement.pad,
    pooling.max_pool,
    reduction.max,
    reduction.min,
}
"""Operators that only select elements. Quantizing is monotonic, so it commutes with them."""
_SUMMING: set[AnyOperator] = {softmaxes.softmax, pooling.average_pool, reduction.mean}
_FACTORS: dict[AnyOperator, tuple[str, str]] = {
    convolution.conv: ("x", "weights"),
    convolution.conv2d: ("x", "weights"),
    convolution.depthwise_conv2d: ("x", "weights"),
    matrix.dense: ("x", "weights"),
    matrix.matmul: ("a", "b"),
}
_LARGEST_PRODUCT = 255 * 255
_SAME_SCALE = 1e-6


def compute_on_codes(graph: Graph) -> Graph:
    """Moves dequantizations later and quantizations earlier, so that what is between uses codes."""
    if dequantize not in graph.operators:
        return graph
    graph = _quantize_early(graph.rewritten(lambda node, _: _dequantize_late(node)))

    def finish(node: Node, original: Node) -> Value | tuple[Value, ...] | None:
        if not any(map(_codes_of, node.inputs)):
            return None
        is_alone = all(map(graph.has_one_use, filter(_codes_of, original.inputs)))
        return _sum_in_integers(node) or (None if is_alone else _dequantize_privately(node))

    return graph.rewritten(finish)


def merge_reinterpretations(graph: Graph) -> Graph:
    """Merges the pairs of `reinterpret` that meet once the transposes between them have gone."""

    def merge(node: Node, _original: Node) -> Value | None:
        earlier = node.inputs[0].producer if node.operator is reinterpret else None
        if earlier is None or earlier.operator is not reinterpret:
            return None
        return with_quantization(earlier.output, node.output.quantization)

    return graph.rewritten(merge)


def _codes_of(value: Value) -> Value | None:
    """The codes that `value` was dequantized from, if it was."""
    node = value.producer
    return node.inputs[0] if node and node.operator is dequantize else None


def _accepted(node: Node, arguments: dict[str, Any]) -> Value | None:
    """The node's result for other arguments, or `None` if its operator's checks refuse them."""
    try:
        return node.changed(**arguments).output
    except InputError:
        return None


def _dequantize_late(node: Node) -> Value | None:
    """A node that only moves dequantized elements, as one that moves their codes."""
    adds_zeros = node.operator is movement.pad and node.arguments["value"] == 0
    if not (node.operator in _REARRANGING or adds_zeros) or not all(map(_codes_of, node.inputs)):
        return None
    arguments = node.map_inputs(_codes_of)
    if node.operator is movement.reshape:
        moved = _reshaped_codes(arguments["x"], node.output.shape)
    else:
        moved = _accepted(node, arguments)
    return moved and apply(dequantize, moved)


def _reshaped_codes(codes: Value, shape: tuple[int, ...]) -> Value | None:
    """The codes in another shape, or `None` if that loses the axis of their per-channel scales."""
    quantization = codes.quantization
    assert quantization is not None
    if quantization.axis is None:
        return apply(movement.reshape, codes, shape)
    for before, after in matching_runs(codes.shape, shape):
        long_before = [axis for axis in before if not certainly_equal(codes.shape[axis], 1)]
        long_after = [axis for axis in after if not certainly_equal(shape[axis], 1)]
        if long_before == [quantization.axis] and len(long_after) == 1:
            plain = apply(movement.reshape, apply(reinterpret, codes, None), shape)
            return apply(reinterpret, plain, quantization.along(long_after[0]))
    return None


def _quantize_early(graph: Graph) -> Graph:
    """Replaces each `quantize` by operators on codes, where its input can be had from codes."""
    if quantize not in graph.operators:
        return graph
    read_once: set[Value] = set()

    def rule(node: Node, original: Node) -> Value | None:
        pairs = zip(node.outputs, original.outputs, strict=True)
        read_once.update(new for new, old in pairs if graph.has_one_use(old))
        result = node.outputs[0].quantization
        if node.operator is not quantize or not result or result.axis is not None:
            return None
        (real,) = node.inputs
        return _looked_up(real, node.output) or _encoded(real, node.output, read_once)

    return graph.rewritten(rule)


def _looked_up(value: Value, like: Value) -> Value | None:
    """An activation of dequantized codes as a lookup table, quantized as `like` is.

    It may make NaN, so nothing is moved on past it.
    """
    node = value.producer
    if node is None or not node.operator.is_pointwise or len(node.uses) != 1:
        return None
    takes_scale = {"scale", "zero_point"} <= node.arguments.keys()
    if not takes_scale or node.operator is quantize:
        return None
    return _from_codes(node, _input_as_codes(node), like)


def _encoded(value: Value, like: Value, read_once: Collection[Value]) -> Value | None:
    """`value` in the type and quantization of `like`, if it can be had from codes alone."""
    if codes := _codes_of(value):
        is_ready = (codes.dtype, codes.quantization) == (like.dtype, like.quantization)
        return (
            codes
            if is_ready
            else apply(quantize, codes, dtype=like.dtype, **_quantization_of(like))
        )
    node = value.producer
    if node is None or value not in read_once or value.dtype is not FLOAT32:
        return None
    if node.operator in _SELECTING:
        encoded = {each: _encoded(each, like, read_once) for each in node.inputs}
        return _accepted(node, node.map_inputs(encoded.get)) if all(encoded.values()) else None
    operands = _input_as_codes(node) if node.operator in _SUMMING else _operands_as_codes(node)
    return _from_codes(node, operands, like)


def _quantization_of(codes: Value) -> dict[str, Any]:
    """The arguments with which an operator's result is quantized as `codes` are."""
    assert codes.quantization is not None
    return {"scale": codes.quantization.scale, "zero_point": codes.quantization.zero_point}


def _from_codes(node: Node, operands: dict[str, Value] | None, like: Value) -> Value | None:
    """The node's result from quantized `operands`, if it can be quantized as `like` is."""
    result = _accepted(node, {**operands, **_quantization_of(like)}) if operands else None
    return result if result and result.dtype is like.dtype else None


def _input_as_codes(node: Node) -> dict[str, Value] | None:
    """The node's first argument as 8-bit codes, if it was dequantized from such."""
    codes = _codes_of(node.inputs[0])
    return {node.operator.tensor_parameters[0]: codes} if codes and codes.dtype.bits == 8 else None


def _operands_as_codes(node: Node) -> dict[str, Value] | None:
    """The factors of a sum of products, and a bias that can join the integer sum as it is."""
    factors, bias = _factors_as_codes(node), node.arguments.get("bias")
    if not factors or bias is None:
        return factors
    codes, scales = _codes_of(bias), sum_scales(*(each.type for each in factors.values()))
    if not codes or not codes.is_constant or not (stated := codes.quantization):
        return None
    has_sum_scale = scales.size in (1, codes.type.size) and is_in_quanta_of(
        stated, scales, _SAME_SCALE
    )
    fits = has_sum_scale and _leaves_room(node, *factors.values(), bias=codes.data.astype(np.int64))
    return {**factors, "bias": codes} if fits else None


def _leaves_room(node: Node, x: Value, weights: Value, *, bias: Array) -> bool:
    """Whether no sum can overflow with this bias.

    A quantizer all but saturates the bias of a channel whose weights are tiny, so those are read.
    """
    (tight,) = (abs(bias) > INT32.limits[1] - _largest_sum(node)).nonzero()
    if not (tight.size and weights.is_constant):
        return not tight.size
    assert x.quantization is not None and weights.quantization is not None
    axis = -1 if node.operator is convolution.depthwise_conv2d else 0
    taps = np.moveaxis(weights.data, axis, 0)[tight].reshape(tight.size, -1).astype(np.int64)
    taps -= np.broadcast_to(weights.quantization.zero_points, bias.shape)[tight, None]
    ends = [taps * int(limit - x.quantization.zero_points[0]) for limit in x.dtype.limits]
    least, most = (bias[tight] + pick(*ends).sum(1) for pick in (np.minimum, np.maximum))
    return INT32.holds(least.min(), most.max())


def _factors_as_codes(node: Node) -> dict[str, Value] | None:
    """The two factors of a sum of products, if both are codes and no sum can overflow."""
    names = _FACTORS.get(node.operator, ())
    factors = {name: codes for name in names if (codes := _codes_of(node.arguments[name]))}
    if len(factors) != 2 or not node.output.rank or certainly_equal(node.output.type.size, 0):
        return None
    held = next(iter(factors.values())).quantization
    return factors if held and held.axis is None and INT32.holds(0, _largest_sum(node)) else None


def _largest_sum(node: Node) -> int:
    """A bound on the magnitude of a node's sum of products of 8-bit codes."""
    x, weights = (node.arguments[name] for name in _FACTORS[node.operator])
    is_matmul = node.operator is matrix.matmul
    depth: int = x.shape[-1] if is_matmul else weights.type.size // node.output.shape[-1]
    return depth * _LARGEST_PRODUCT


def _sum_in_integers(node: Node) -> Value | None:
    """A sum of products of codes, taken in int32 and then scaled, for a result that stays float."""
    factors = _factors_as_codes(node)
    bias = node.arguments.get("bias")
    if not factors or (bias and (bias.dtype is not FLOAT32 or bias.quantization)):
        return None
    sums = _accepted(node, {**factors, "bias": None} if bias else factors)
    if sums is None:
        return None
    scales = constant(sum_scales(*(each.type for each in factors.values())))
    real = apply(elementwise.multiply, apply(astype, sums, FLOAT32), scales)
    return apply(elementwise.add, real, bias) if bias else real


def _dequantize_privately(node: Node) -> tuple[Value, ...] | None:
    """A pointwise node with a `dequantize` of its own for each input, which can fuse with it.

    One that it shared with other readers would be stored.
    """
    sources = {value: _codes_of(value) for value in node.inputs if not value.is_constant}
    own = {value: apply(dequantize, codes) for value, codes in sources.items() if codes}
    if not own or not node.operator.is_pointwise:
        return None
    return Node(node.operator, node.map_inputs(lambda value: own.get(value, value))).outputs
