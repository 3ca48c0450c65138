"""Sums of products of codes, taken in int32: ONNX's operators and ONNX Runtime's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from foveal.core.dtypes import FLOAT32, INT8, INT32
from foveal.core.quantization import Quantization
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx import windows
from foveal.formats.onnx.conversion import dynamic_quantize_linear, single, zero
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ir.tensor import Tensor
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import conversion, elementwise, movement
from foveal.ops.nn.windows import window_over

converts = Converters()


@dataclass(frozen=True)
class _Factor:
    """One side of a sum of products."""

    codes: Value
    zero_point: Value | None
    """The zero point, shaped to broadcast over the sums."""
    least_shape: tuple[int, ...]
    """The smallest shape that could take the place of the codes."""

    @property
    def is_fixed(self) -> bool:
        """Whether it has one zero point, known when compiling, as integer kernels need."""
        offsets = self.zero_point
        if offsets is None or not (offsets.is_constant and offsets.type.size):
            return offsets is None
        return not np.count_nonzero(offsets.data != offsets.data.flat[0])

    def centred(self) -> Value:
        """The codes with their fixed zero point and a scale of 1, for an integer operator."""
        offset = self.zero_point.data.flat[0] if self.zero_point else 0
        return idioms.with_quantization(self.codes, Quantization((1.0,), (int(offset),)))

    def ones(self) -> _Factor:
        """A factor of ones, with which a product gives the sums of the other side."""
        return _Factor(idioms.filled(self.least_shape, 1, INT8), None, self.least_shape)


_Product: TypeAlias = Callable[..., Value]


def _sums(product: _Product, a: _Factor, b: _Factor, *bias: Value) -> Value:
    """The int32 sums of products of two factors, each less its zero point.

    A zero point that is not fixed is taken out of the sum: sum((a - z) * b) = sum(a * b) - z *
    sum(b).
    """
    if not a.is_fixed:
        whole = _sums(product, replace(a, zero_point=None), b, *bias)
        offsets, totals = a.zero_point, _sums(product, a.ones(), b)
    elif not b.is_fixed:
        whole = _sums(product, a, replace(b, zero_point=None), *bias)
        offsets, totals = b.zero_point, _sums(product, a, b.ones())
    else:
        return product(a.centred(), b.centred(), *bias)
    return _combined(elementwise.subtract, whole, apply(elementwise.multiply, totals, offsets))


def _combined(operator: AnyOperator, x: Value, *others: Value) -> Value:
    """A pointwise operator, whose other operands must not stretch `x`."""
    result = apply(operator, x, *others)
    require(result.shape == x.shape, f"its parameters do not fit a result of shape {x.shape}")
    return result


def _shaped(parameter: Value, trailing_axes: int = 0) -> Value:
    """A parameter shaped to broadcast over the result. A vector gets `trailing_axes` unit axes."""
    if parameter.type.size == 1:
        return idioms.reshape(parameter, ())
    if parameter.rank == 1:
        return idioms.reshape(parameter, (*parameter.shape, *[1] * trailing_axes))
    return parameter


def _factor(codes: Value, zero_point: Value | None, least_shape: Sequence[int]) -> _Factor:
    require(
        zero_point is None or zero_point.dtype is codes.dtype,
        f"the zero point of {codes.dtype} codes must have their type",
    )
    return _Factor(codes, zero_point, tuple(least_shape))


def _matrix_sums(a: Value, b: Value, a_zero: Value | None, b_zero: Value | None) -> Value:
    """An int32 matrix product. Vectors of zero points follow the rows of `a` and columns of `b`."""
    depth = a.shape[-1:]
    left = _factor(a, a_zero and _shaped(a_zero, 1), (1, *depth) if a.rank > 1 else depth)
    right = _factor(b, b_zero and _shaped(b_zero), (*depth, 1) if b.rank > 1 else depth)
    return _sums(idioms.matmul, left, right)


def _convolution_sums(
    conv: windows.Convolution,
    x: Value,
    w: Value,
    x_zero: Value | None,
    w_zero: Value | None,
    *bias: Value,
) -> Value:
    """An int32 convolution. A vector of the weights' zero points follows the output channels."""
    left = _factor(x, x_zero and single("x_zero_point", x_zero), (1, *x.shape[1:]))
    right = _factor(w, w_zero and _shaped(w_zero, w.rank - 2), w.shape)
    if left.is_fixed:
        return _sums(conv, left, right, *bias)
    return _sums(replace(conv, auto_pad="VALID", pads=()), _padded(conv, left, w), right, *bias)


def _padded(conv: windows.Convolution, x: _Factor, w: Value) -> _Factor:
    """`x` padded with its run-time zero point, which then adds the same to every window's sum."""
    assert x.zero_point
    rank, spatial = x.codes.rank, windows.SpatialAxes(x.codes.rank)
    require(w.rank == rank, f"weights of shape {w.shape} do not fit x of {x.codes.shape}")
    image = spatial.channels_last(x.codes)
    sliding = conv.window_arguments(spatial)
    size = spatial.per_axis("kernel_shape", w.shape[2:])
    slides = window_over(Tensor(image.shape, image.dtype), size, **sliding).slides
    widths = [(0, 0), *(slide.margins for slide in slides), (0, 0)]
    # The differences wrap around, and so does the sum that restores the codes.
    differences = apply(movement.pad, apply(elementwise.subtract, image, x.zero_point), widths)
    codes = spatial.channels_first(apply(elementwise.add, differences, x.zero_point))
    one_window = (1, codes.shape[1], *(slide.reach for slide in slides[2 - rank :]))
    return _Factor(codes, x.zero_point, one_window)


def _times(a: Value, b: Value) -> Value:
    return apply(elementwise.multiply, idioms.as_type(a, FLOAT32), idioms.as_type(b, FLOAT32))


def _requantized(sums: Value, scales: Value, y_scale: Value, y_zero: Value) -> Value:
    """The codes of the result, from int32 sums whose scales are `scales`."""
    factor = apply(elementwise.divide, scales, single("y_scale", y_scale))
    return _combined(conversion.requantize, sums, factor, single("y_zero_point", y_zero))


def _as_real(sums: Value, scales: Value) -> Value:
    return _combined(elementwise.multiply, idioms.as_type(sums, FLOAT32), scales)


@converts("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return _matrix_sums(a, b, a_zero, b_zero)


@converts("QLinearMatMul")
def qlinear_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    scales = _times(_shaped(a_scale, 1), _shaped(b_scale))
    return _requantized(_matrix_sums(a, b, a_zero, b_zero), scales, y_scale, y_zero)


@converts("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    scales = _times(_shaped(a_scale, 1), _shaped(b_scale))
    real = _as_real(_matrix_sums(a, b, a_zero, b_zero), scales)
    return idioms.as_type(_combined(elementwise.add, real, bias) if bias else real, a_scale.dtype)


@converts("com.microsoft.DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    codes, a_scale, a_zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, a_scale, b_scale, a_zero, b_zero, bias)


@converts("com.microsoft.QGemm")
def qgemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    """A quantized `Gemm`, whose result is float32 unless it has `y_scale`."""
    require(a.rank == b.rank == 2, f"a and b must be matrices, not {a.shape} and {b.shape}")
    require(c is None or c.dtype is INT32, "c must be int32")
    left = idioms.swap_last_axes(a) if transA else a
    right = idioms.swap_last_axes(b) if transB else b
    sums = _matrix_sums(left, right, single("a_zero_point", a_zero), b_zero)
    sums = _combined(elementwise.add, sums, c) if c else sums
    gain = apply(elementwise.multiply, single("a_scale", a_scale), alpha)
    scales = _times(gain, _shaped(b_scale))
    if y_scale is None:
        require(y_zero is None, "y_zero_point needs y_scale")
        return _as_real(sums, scales)
    return _requantized(sums, scales, y_scale, y_zero or zero(a.dtype))


@converts("ConvInteger")
def conv_integer(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: windows.AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    conv = windows.Convolution(auto_pad, dilations, group, kernel_shape, pads, strides)
    return _convolution_sums(conv, x, w, x_zero, w_zero)


@converts("QLinearConv")
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    auto_pad: windows.AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    conv = windows.Convolution(auto_pad, dilations, group, kernel_shape, pads, strides)
    sums = _convolution_sums(conv, x, w, x_zero, w_zero, *([bias] if bias else []))
    scales = _times(single("x_scale", x_scale), _shaped(w_scale, w.rank - 2))
    return _requantized(sums, scales, y_scale, y_zero)
