"""Casts and quantization. Between layers, ONNX's quantized tensors are plain integers."""

from __future__ import annotations

from typing import Literal

from foveal.core.dtypes import FLOAT32, UINT8, DType
from foveal.core.errors import UnsupportedError
from foveal.core.quantization import Quantization
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.nn import conversion

converts = Converters()

# `saturate` and `round_mode` act only on 8-bit floats, which the reader refuses.


@converts("Cast")
def cast(x: Value, *, to: DType | None, saturate: int = 1, round_mode: str = "up") -> Value:
    require(to, "it names no type to cast to")
    return idioms.as_type(x, to or x.dtype)


@converts("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return idioms.as_type(x, like.dtype)


@converts("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: Literal[0] = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: int = 1,
) -> Value:
    if (division := precision or scale.dtype) is not FLOAT32:
        raise UnsupportedError(f"dividing by the scale in {division} is not implemented")
    dtype = zero_point.dtype if zero_point else output_dtype or UINT8
    require(output_dtype in (None, dtype), f"zero_point must be {output_dtype}, not {dtype}")
    steps = _quantization(scale, zero_point, axis)
    codes = apply(conversion.quantize, x, steps.scale, steps.zero_point, dtype, axis=axis)
    return idioms.with_quantization(codes, None)


@converts("DequantizeLinear")
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: Literal[0] = 0,
    output_dtype: DType | None = None,
) -> Value:
    codes = idioms.with_quantization(x, _quantization(scale, zero_point, axis))
    return idioms.as_type(apply(conversion.dequantize, codes), output_dtype or scale.dtype)


def _quantization(scale: Value, zero_point: Value | None, axis: int) -> Quantization:
    offsets = idioms.contents("zero_point", zero_point) if zero_point else 0
    return Quantization.of(idioms.contents("scale", scale), offsets, axis)
