"""Casts and quantization. Between layers, ONNX's quantized tensors are plain integers."""

from __future__ import annotations

import numpy as np

from foveal.core.arrays import IdentityMemo
from foveal.core.dtypes import FLOAT16, FLOAT32, INT32, UINT8, DType
from foveal.core.quantization import Quantization
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value, constant
from foveal.ops.arguments import counted_from_front, require
from foveal.ops.nn import conversion, elementwise, storage

converts = Converters()

_quantizations: IdentityMemo[Quantization] = IdentityMemo()
"""The quantization of each scale and zero point, which every input shape is traced from."""

# `saturate` and `round_mode` act only on 8-bit floats, which the reader refuses.


@converts("Cast")
def cast(x: Value, *, to: DType | None, saturate: int = 1, round_mode: str = "up") -> Value:
    require(to, "it names no type to cast to")
    return idioms.as_type(x, to or x.dtype)


@converts("BitCast")
def bit_cast(x: Value, *, to: DType | None) -> Value:
    require(to, "it names no type to cast to")
    if x.dtype is FLOAT32 and to and to.size == FLOAT16.size:  # A layer reads halves widened.
        x = idioms.as_type(x, FLOAT16)
    return apply(conversion.view, x, to)


@converts("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return idioms.as_type(x, like.dtype)


@converts("com.microsoft.QuantizeLinear")
@converts("QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: int = 1,
) -> Value:
    dtype = zero_point.dtype if zero_point else output_dtype or UINT8
    require(output_dtype in (None, dtype), f"zero_point must be {output_dtype}, not {dtype}")
    division = precision or scale.dtype
    require(division.is_float, f"the scale must divide as a float, not as {division}")
    if division is FLOAT32 and not block_size and (fixed := _fixed(scale, zero_point, axis)):
        codes = apply(conversion.quantize, x, fixed.scale, fixed.zero_point, dtype, axis=axis)
        return idioms.with_quantization(codes, None)
    quantum = idioms.as_type(_spread_over(x, scale, axis, block_size), division)
    offset = _spread_over(x, zero_point or zero(dtype), axis, block_size)
    quanta = apply(elementwise.divide, idioms.as_type(x, division), quantum)
    return apply(conversion.round_to_codes, quanta, offset)


@converts("com.microsoft.DequantizeLinear")
@converts("DequantizeLinear")
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Value:
    require(x.dtype.is_integer, f"quantized codes must be integers, not {x.dtype}")
    if not block_size and (fixed := _fixed(scale, zero_point, axis)):
        real = apply(conversion.dequantize, idioms.with_quantization(x, fixed))
    elif block_size and scale.type.size != 1:
        (axis,) = counted_from_front([axis], x.rank)
        block_shape = [block_size if each == axis else 1 for each in range(x.rank)]
        counts = tuple(-(-n // size) for n, size in zip(x.shape, block_shape, strict=True))
        require(scale.shape == counts, f"blocks of {scale.shape} do not fit {x.shape}")
        if zero_point and zero_point.type.size == 1:
            zero_point = idioms.reshape(zero_point, [1] * x.rank)
        real = apply(storage.dequantize_blocks, x, scale, zero_point, block_shape=block_shape)
    else:
        quantum = idioms.as_type(_spread_over(x, scale, axis, block_size), FLOAT32)
        offset = _spread_over(x, zero_point or zero(x.dtype), axis, block_size)
        centred = apply(elementwise.subtract, idioms.as_type(x, INT32), offset)
        real = apply(elementwise.multiply, idioms.as_type(centred, FLOAT32), quantum)
    return idioms.as_type(real, output_dtype or scale.dtype)


@converts("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    scale, zero_point = make_node(conversion.range_parameters, x, UINT8).outputs
    return quantize_linear(x, scale, zero_point), scale, zero_point


def zero(dtype: DType) -> Value:
    """The zero point that an absent one stands for."""
    return constant(np.zeros((), dtype.numpy))


def single(name: str, parameter: Value) -> Value:
    """A parameter that must have one element, as a scalar."""
    require(parameter.type.size == 1, f"{name} must be one number, not {parameter.type}")
    return idioms.reshape(parameter, ())


def _fixed(scale: Value, zero_point: Value | None, axis: int) -> Quantization | None:
    """Constant parameters as a `Quantization`, which lets a pass find the integer operators."""
    if not scale.is_constant or (zero_point and not zero_point.is_constant):
        return None
    arrays = [each.data for each in (scale, zero_point) if each]
    if not (found := _quantizations.about(*arrays)):
        if not (scale.data.size and np.all(np.isfinite(scale.data) & (scale.data > 0))):
            return None
        stated = Quantization.of(scale.data, zero_point.data if zero_point else 0, axis)
        found = _quantizations.note(stated, *arrays)
    return found.along(axis)


def _spread_over(x: Value, parameter: Value, axis: int, block_size: int) -> Value:
    """A scale or zero point for the tensor, an axis or blocks, in a shape that broadcasts."""
    if parameter.type.size == 1:
        return idioms.reshape(parameter, ())
    (axis,) = counted_from_front([axis], x.rank)
    if block_size:
        spread = apply(conversion.spread_blocks, parameter, axis, block_size, x.shape[axis])
        require(spread.shape == x.shape, f"blocks of {parameter.shape} do not fit {x.shape}")
        return spread
    require(
        parameter.shape == (x.shape[axis],),
        f"parameters of shape {parameter.shape} do not match axis {axis} of shape {x.shape}",
    )
    return idioms.reshape(parameter, (x.shape[axis], *[1] * (x.rank - 1 - axis)))
