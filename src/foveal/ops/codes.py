"""Conversions between quantized codes and the real numbers that they stand for.

A code stands for `(code - zero_point) * scale`, and one scale is a *quantum*. Every float operation
here is a single correctly rounded one in float32, in a fixed order, so every back end gives the
same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from foveal.core.dtypes import (
    FLOAT32,
    INDEX,
    INT32,
    INT64,
    UINT8,
    UINT16,
    Array,
    DType,
    working_float,
)
from foveal.core.errors import InputError
from foveal.core.quantization import Quantization
from foveal.ir.arithmetic import cast, clamp, const, is_nan, round_half_even, select
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Expr, Extent, Operand
from foveal.ir.tensor import Tensor, const_tensor, stage
from foveal.ops.arguments import require
from foveal.ops.indexing import pointwise


def per_channel(values: Sequence[float], dtype: DType, channel: Extent) -> Expr:
    """The entry for `channel`, where a single entry serves every channel."""
    if values.count(values[0]) == len(values):
        return const(values[0], dtype)
    return const_tensor(np.array(values, dtype.numpy))[channel]


def scale_at(quantization: Quantization, position: Sequence[Extent]) -> Expr:
    """The scale of the element at `position`."""
    return per_channel(quantization.scales, FLOAT32, _channel(quantization, position))


def zero_point_at(quantization: Quantization, position: Sequence[Extent]) -> Expr:
    """The zero point of the element at `position`."""
    return per_channel(quantization.zero_points, INT32, _channel(quantization, position))


def _channel(quantization: Quantization, position: Sequence[Extent]) -> Extent:
    return 0 if quantization.axis is None else position[quantization.axis]


def uniform(name: str, tensor: Tensor) -> tuple[float, int]:
    """The scale and zero point of a tensor that must have just one of each."""
    quantization = tensor.quantization
    if quantization is None or quantization.axis is not None:
        raise InputError(f"{name} must be quantized with one scale for the whole tensor")
    return quantization.scales[0], quantization.zero_points[0]


def preserved_quantization(x: Tensor) -> Quantization | None:
    """The quantization of a rearrangement of `x`, which must not have scales per channel."""
    if x.quantization:
        uniform("x", x)
    return x.quantization


def zero_code(name: str, tensor: Tensor) -> int:
    """The element that stands for zero, whether or not the tensor is quantized."""
    return uniform(name, tensor)[1] if tensor.quantization else 0


def centred(tensor: Tensor, position: Sequence[Extent]) -> Expr:
    """An element's code less its zero point: in int32, unless that could overflow."""
    assert tensor.quantization is not None
    wide = INT32 if INT32.holds(*centred_bounds(tensor)) else INT64
    return cast(tensor[position], wide) - cast(zero_point_at(tensor.quantization, position), wide)


def centred_bounds(tensor: Tensor) -> tuple[float, float]:
    """The least and the greatest value of `centred` for this tensor."""
    assert tensor.quantization is not None
    (lowest, highest), (least, most) = tensor.dtype.limits, tensor.quantization.zero_point_bounds
    return lowest - most, highest - least


def real_at(tensor: Tensor, position: Sequence[Extent]) -> Expr:
    """An element as a float, whatever its type."""
    if tensor.quantization is None:
        return cast(tensor[position], working_float(tensor.dtype))
    scale = scale_at(tensor.quantization, position)
    return cast(centred(tensor, position), FLOAT32) * scale


def real(tensor: Tensor) -> Tensor:
    """The tensor as floats: dequantized, or else converted to its working float type."""
    return stage(tensor.shape, lambda *position: real_at(tensor, position))


def float_result(x: Tensor) -> DType:
    """The type of a real function of `x`: its own if that is a float, else float32."""
    return x.dtype if x.dtype.is_float else FLOAT32


def require_code_type(dtype: DType) -> None:
    """Raises unless `dtype` is an integer of 8 or 16 bits.

    float32 holds every code of these types, so rounding and saturating are exact.
    """
    require(dtype.is_integer and dtype.bits <= 16, f"codes must have 8 or 16 bits, not {dtype}")


def round_to_code(
    quanta: Expr, zero_point: Operand, dtype: DType, *, is_moderate: bool = False
) -> Expr:
    """The code for a number of quanta: rounded half to even, plus the zero point, saturated.

    `quanta` must not be NaN. If it `is_moderate`, at most 2**30 from zero, the instruction that
    narrows can also saturate.
    """
    require_code_type(dtype)
    if is_moderate:
        return cast(clamp(cast(round_half_even(quanta), INT32) + zero_point, *dtype.limits), dtype)
    offset = cast(zero_point, quanta.dtype)
    bounded = clamp(quanta, dtype.limits[0] - offset, dtype.limits[1] - offset)
    return cast(cast(round_half_even(bounded), INT32) + zero_point, dtype)


def encode(value: Expr, scale: Operand, zero_point: Operand, dtype: DType) -> Expr:
    """The code nearest to a real value. NaN gives the zero point."""
    quanta = value / scale
    return round_to_code(select(is_nan(quanta), 0, quanta), zero_point, dtype)


def nearest_code(name: str, tensor: Tensor, value: float) -> Expr:
    """The code with which `tensor` would stand for a real number."""
    return encode(const(value, FLOAT32), *uniform(name, tensor), tensor.dtype)


def result_quantization(
    scale: float | None, zero_point: int | None, dtype: DType, default: Quantization | None = None
) -> Quantization:
    """The quantization that an operator's `scale` and `zero_point` arguments ask for."""
    if scale is None:
        if default is None or zero_point is not None:
            raise InputError("quantized inputs need scale= and zero_point= for the result")
        return default
    result = Quantization.of(scale, 0 if zero_point is None else zero_point)
    require(result.axis is None, "the result takes a single scale and zero point")
    return result.fitted(dtype, ())


def require_no_scale(scale: float | None, zero_point: int | None) -> None:
    """Raises if a result's quantization was given to an operator whose inputs are plain."""
    require(scale is None and zero_point is None, "scale and zero_point need quantized inputs")


def rescaling(numerator: npt.ArrayLike, denominator: float) -> npt.NDArray[np.float32]:
    """The float32 factor that turns quanta of one scale into quanta of another."""
    with np.errstate(over="ignore"):
        factor = np.asarray(np.asarray(numerator, np.float32) / np.float32(denominator))
    require(np.isfinite(factor).all(), "the scales are too far apart for float32")
    return factor


def through_table(x: Tensor, function: Callable[[Expr], Expr], result: Quantization) -> Tensor:
    """A real function of the codes of `x`, looked up in a table that the host builds."""
    require_code_type(x.dtype)
    uniform("x", x)
    scale, zero_point = scale_at(result, ()), zero_point_at(result, ())
    reals = real(const_tensor(every_code(x.dtype), x.quantization))
    entries = pointwise(lambda v: encode(function(v), scale, zero_point, x.dtype), reals)
    return looked_up(x, evaluate(entries), result)


def every_code(dtype: DType) -> Array:
    """A type's codes in the order of their bits, so that a vector of them indexes a table."""
    return np.arange(2**dtype.bits).astype(dtype.numpy)


def looked_up(x: Tensor, entries: Array, result: Quantization) -> Tensor:
    """The entry for each code of `x`, where `entries` are in the order of `every_code`."""
    table, unsigned = const_tensor(entries), UINT8 if x.dtype.bits == 8 else UINT16
    return pointwise(lambda c: table[cast(cast(c, unsigned), INDEX)], x, quantization=result)
