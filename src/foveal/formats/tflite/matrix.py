"""Matrix products.

A product of float activations and a constant matrix of codes has *dynamic range*: each row of
activations is quantized at run time. As in LiteRT's default delegate, its codes span the row's
own range whatever `asymmetric_quantize_inputs` says, which is the more accurate of the two ways.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from foveal.core.dtypes import FLOAT32, INT8
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.packed_codes import has_four_bits
from foveal.formats.tflite.common import (
    BiasType,
    FusedActivation,
    activated,
    quantization_of,
    real,
    signed_weights,
    weights_for,
)
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value, constant
from foveal.ops.nn import matrix, storage

converts = Converters()

_BLOCKS_OF_NIBBLES = (256, 128, 64, 32, 16, 8)


@converts("FULLY_CONNECTED")
def fully_connected(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    out: TfliteTensor,
    fused_activation_function: FusedActivation = "NONE",
    keep_num_dims: bool = False,
    weights_format: Literal["DEFAULT"] = "DEFAULT",
    quantized_bias_type: BiasType = "FLOAT32",
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    depth = idioms.extent_of(weights, -1)
    is_rows = keep_num_dims or x.shape[1:] == (depth,)
    rows = x if is_rows else idioms.reshape(x, (-1, depth))
    if x.dtype is FLOAT32 and (blockwise := _as_blocks(weights)):
        result = _with_dynamic_range(rows, blockwise, bias)
    else:
        result = apply(matrix.dense, rows, weights_for(x, weights), bias, **quantization_of(out))
    return activated(result, fused_activation_function)


class _Blocks(NamedTuple):
    """Weights as codes, with parameters for each output and block of inputs, or shared ones."""

    codes: Value
    scales: Value
    zero_points: Value | None
    size: int


def _as_blocks(weights: Value) -> _Blocks | None:
    """Constant weights in whole blocks, if they are codes with no finer scales than those."""
    if not weights.is_constant or weights.rank != 2 or not weights.type.size:
        return None
    depth, decoder = weights.shape[1], weights.producer
    if decoder and decoder.operator is storage.dequantize_blocks:
        given = decoder.arguments
        found = _Blocks(given["x"], given["scales"], None, given["block_shape"][1])
    elif (held := (codes := signed_weights(weights)).quantization) and not held.axis:
        scales = constant(held.scale_vector[:, None])
        offsets = np.array(held.zero_points, np.int32)[:, None]
        # Only a product of several blocks keeps its weights in nibbles.
        sizes = (n for n in _BLOCKS_OF_NIBBLES if n < depth and depth % n == 0)
        size = next(sizes, depth) if has_four_bits(codes) else depth
        zero_points = constant(offsets) if offsets.any() else None
        found = _Blocks(idioms.with_quantization(codes, None), scales, zero_points, size)
    else:
        return None
    is_whole = found.size <= storage.LONGEST_BLOCK and depth % found.size == 0
    return found if is_whole and found.codes.dtype is INT8 else None


def _with_dynamic_range(x: Value, weights: _Blocks, bias: Value | None) -> Value:
    codes, scales, zero_points = make_node(storage.quantize_rows, x).outputs
    operands = codes, scales, weights.codes, weights.scales, weights.zero_points, zero_points
    return apply(
        storage.block_scaled_dense, *operands, bias and real(bias), block_size=weights.size
    )


@converts("BATCH_MATMUL")
def batch_matmul(
    a: Value,
    b: Value,
    *,
    out: TfliteTensor,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Value:
    left = idioms.swap_last_axes(a) if adj_x else a
    right = idioms.swap_last_axes(b) if adj_y else b
    is_hybrid = a.dtype is FLOAT32 and right.rank == 2 and right.quantization
    if is_hybrid and (blockwise := _as_blocks(idioms.swap_last_axes(right))):
        return _with_dynamic_range(left, blockwise, None)
    return idioms.matmul(left, weights_for(a, right), **quantization_of(out))
