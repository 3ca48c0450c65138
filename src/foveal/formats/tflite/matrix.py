"""Matrix products.

`asymmetric_quantize_inputs` says how LiteRT rounds float activations to multiply them by quantized
weights. Foveal does not round them at all.
"""

from __future__ import annotations

from typing import Literal

from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.tflite.common import (
    BiasType,
    FusedActivation,
    activated,
    quantization_of,
    weights_for,
)
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.nn import matrix

converts = Converters()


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
    result = apply(matrix.dense, rows, weights_for(x, weights), bias, **quantization_of(out))
    return activated(result, fused_activation_function)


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
    return idioms.matmul(left, weights_for(a, right), **quantization_of(out))
