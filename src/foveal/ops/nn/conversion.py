"""Changes of element type and of quantization."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from foveal.core.dtypes import (
    FLOAT16,
    FLOAT32,
    INT32,
    INT64,
    DType,
    DTypeLike,
    as_dtype,
    working_float,
)
from foveal.core.errors import UnsupportedError
from foveal.core.quantization import Quantization
from foveal.ir.arithmetic import bitcast, cast, clamp, const, equal, is_nan, maximum, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import axis_of, integer, require, require_plain
from foveal.ops.definition import operator, pointwise_operator
from foveal.ops.indexing import pointwise, with_index

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@pointwise_operator
def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """`x` converted as NumPy does it: floats are truncated and integers wrap. NaN becomes zero.

    Of a quantized tensor it converts the codes.
    """
    target = as_dtype(dtype)
    if x.dtype.is_float and target.is_integer:
        return pointwise(lambda value: _truncate(value, target), x)
    return pointwise(lambda value: cast(value, target), x)


def _truncate(value: Expr, target: DType) -> Expr:
    """A float as an integer. It is clamped first, as processors disagree on what none holds."""
    value = cast(value, working_float(value.dtype))
    via = INT32 if INT32.holds(*target.limits) else INT64 if target.bits < 64 else target
    float_type = value.dtype.numpy.type
    largest = float(np.nextafter(float_type(via.limits[1] + 1), float_type(0)))
    return cast(cast(clamp(select(is_nan(value), 0, value), via.limits[0], largest), via), target)


@pointwise_operator
def saturate(x: Tensor, dtype: DTypeLike) -> Tensor:
    """Floats truncated to the nearest integers that `dtype` has. NaN becomes the greatest."""
    target = as_dtype(dtype)
    lowest, highest = target.limits

    def element(value: Expr) -> Expr:
        value = cast(value, working_float(value.dtype))
        return select(value < highest + 1, _truncate(maximum(value, lowest), target), highest)

    return pointwise(element, x)


@pointwise_operator
def view(x: Tensor, dtype: DTypeLike) -> Tensor:
    """The same bits, read as another type of the same size."""
    target = as_dtype(dtype)
    require(target.size == x.dtype.size, f"{x.dtype} and {target} differ in size")
    if target.is_float == x.dtype.is_float:
        return astype(x, target)
    if FLOAT16 in (x.dtype, target):
        raise UnsupportedError("kernels hold float16 in float32, and so never see its bits")
    return pointwise(lambda value: bitcast(value, target), x)


@pointwise_operator
def reinterpret(x: Tensor, quantization: Quantization | None) -> Tensor:
    """The same integers, as codes of another quantization or of none."""
    like = reinterpreted_type(x, quantization)
    return pointwise(lambda code: code, x, quantization=like.quantization)


def reinterpreted_type(x: Tensor, quantization: Quantization | None) -> Tensor:
    """The type rule of `reinterpret`."""
    return Tensor(x.shape, x.dtype, quantization and quantization.fitted(x.dtype, x.shape))


@pointwise_operator
def quantize(
    x: Tensor,
    scale: npt.ArrayLike,
    zero_point: npt.ArrayLike = 0,
    dtype: DTypeLike = "int8",
    *,
    axis: int = 0,
) -> Tensor:
    """`round(x / scale) + zero_point`, half to even, saturated. Codes are requantized.

    Vectors of scales and zero points run along `axis`.
    Outside `jit`, leave out `scale` to take both from the range of `x`.
    """
    like = quantized_type(x, scale, zero_point, dtype, axis=axis)
    target, result = like.dtype, like.quantization
    assert result is not None
    same_scales = x.quantization and (x.quantization.scales, x.quantization.axis) == (
        result.scales,
        result.axis,
    )

    def element(*position: Expr) -> Expr:
        quantum, offset = codes.scale_at(result, position), codes.zero_point_at(result, position)
        if same_scales and x.dtype.bits <= 16:
            return cast(clamp(codes.centred(x, position) + offset, *target.limits), target)
        real = cast(codes.real_at(x, position), FLOAT32)
        if x.dtype.is_integer:  # No NaN can come of it.
            return codes.round_to_code(real / quantum, offset, target)
        return codes.encode(real, quantum, offset, target)

    return stage(x.shape, element, result)


def quantized_type(
    x: Tensor, scale: npt.ArrayLike, zero_point: npt.ArrayLike, dtype: DTypeLike, *, axis: int
) -> Tensor:
    """The type rule of `quantize`."""
    target = as_dtype(dtype)
    codes.require_code_type(target)
    return Tensor(x.shape, target, Quantization.of(scale, zero_point, axis).fitted(target, x.shape))


@pointwise_operator
def dequantize(x: Tensor) -> Tensor:
    """`(x - zero_point) * scale`, in float32."""
    dequantized_type(x)
    return codes.real(x)


def dequantized_type(x: Tensor) -> Tensor:
    """The type rule of `dequantize`."""
    require(x.quantization, "x must be quantized")
    return Tensor(x.shape, FLOAT32)


@pointwise_operator
def round_to_codes(steps: Tensor, zero_point: Tensor) -> Tensor:
    """`round(steps) + zero_point`, half to even, saturated to the zero point's type.

    NaN gives the zero point.
    """

    def element(value: Expr, offset: Expr) -> Expr:
        return codes.encode(cast(value, FLOAT32), 1, cast(offset, INT32), zero_point.dtype)

    return pointwise(element, steps, zero_point)


@pointwise_operator
def requantize(sums: Tensor, factor: Tensor, zero_point: Tensor) -> Tensor:
    """`round(sums * factor) + zero_point` for integer `sums`, half to even and saturated."""
    require(sums.dtype.is_integer, f"sums must hold integers, not {sums.dtype}")

    def element(total: Expr, gain: Expr, offset: Expr) -> Expr:
        # A finite factor cannot make a NaN, and there are far fewer factors than sums to test.
        gain = cast(gain, FLOAT32)
        finite = clamp(select(is_nan(gain), 0, gain), -_LARGEST_FLOAT32, _LARGEST_FLOAT32)
        quanta = cast(total, FLOAT32) * finite
        return codes.round_to_code(quanta, cast(offset, INT32), zero_point.dtype)

    return pointwise(element, sums, factor, zero_point)


@pointwise_operator
def look_up(x: Tensor, entries: Sequence[int], dtype: DType, result: Quantization) -> Tensor:
    """A function of codes, given by its result for each of `codes.every_code`."""
    return codes.looked_up(x, np.array(entries, dtype.numpy), result)


@operator
def spread_blocks(x: Tensor, axis: int, block_size: int, extent: int) -> Tensor:
    """`x` with each element repeated `block_size` times along `axis`, up to `extent` elements."""
    axis, size = axis_of(x, axis), integer("block_size", block_size, least=1)
    require(
        x.shape[axis] == -(-extent // size),
        f"{x.shape[axis]} blocks of {size} do not make up an axis of {extent}",
    )
    return stage(
        with_index(x.shape, axis, extent),
        lambda *position: x[with_index(position, axis, position[axis] // size)],
    )


@operator
def range_parameters(x: Tensor, dtype: DTypeLike = "uint8") -> tuple[Tensor, Tensor]:
    """The scale and zero point with which codes span zero and every element of `x` but NaN.

    The scale is 1 if all of those are zero.
    """
    require_plain("x", x)
    target = as_dtype(dtype)
    codes.require_code_type(target)
    lowest, highest = target.limits

    def reach(side: Expr) -> Expr:
        """How far the elements go below zero, or above it, as bits, which compare more cheaply."""

        def distance(*position: Expr) -> Expr:
            value = cast(x[position], FLOAT32)
            signed = value * select(side < 1, const(-1, FLOAT32), 1)
            return bitcast(select(signed > 0, signed, 0), INT32)

        return bitcast(reduce("max", x.shape, distance, const(0, INT32)), FLOAT32)

    reaches = stage((2,), reach)
    span = reaches[1] + reaches[0]
    scale = select(equal(span, 0), 1, span / (highest - lowest))
    zero_point = codes.encode(lowest + reaches[0] / scale, 1, 0, target)
    return stage((), lambda: scale), stage((), lambda: zero_point)
