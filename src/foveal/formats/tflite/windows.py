"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

from foveal.core.dtypes import FLOAT32, INT32
from foveal.core.errors import UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.tflite.common import (
    BiasType,
    FusedActivation,
    activated,
    plain,
    quantization_of,
    weights_for,
)
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import integers, require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import convolution, elementwise, movement, pooling, transposed
from foveal.ops.nn.windows import overhang, padding_widths

converts = Converters()

Padding: TypeAlias = Literal["SAME", "VALID"]


@converts("CONV_2D")
def conv_2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    out: TfliteTensor,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: FusedActivation,
    quantized_bias_type: BiasType,
) -> Value:
    """A convolution, which is grouped if the weights have fewer channels than the input."""
    require(
        x.rank == weights.rank == 4 and weights.shape[3],
        f"weights of shape {weights.shape} do not fit an input of {x.shape}",
    )
    result = apply(
        convolution.conv2d,
        x,
        weights_for(x, weights),
        bias,
        stride=(stride_h, stride_w),
        padding=padding.lower(),
        dilation=(dilation_h_factor, dilation_w_factor),
        groups=max(x.shape[3] // weights.shape[3], 1),
        **quantization_of(out),
    )
    return activated(result, fused_activation_function)


@converts("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    out: TfliteTensor,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: FusedActivation,
    depth_multiplier: int,
) -> Value:
    """A depthwise convolution. The shapes decide `depth_multiplier`, so the option is unused."""
    result = apply(
        convolution.depthwise_conv2d,
        x,
        _without_first_axis(weights_for(x, weights)),
        bias,
        stride=(stride_h, stride_w),
        padding=padding.lower(),
        dilation=(dilation_h_factor, dilation_w_factor),
        **quantization_of(out),
    )
    return activated(result, fused_activation_function)


def _without_first_axis(weights: Value) -> Value:
    """Depthwise weights less their leading axis of one, with their scales' axis moved to suit."""
    held = weights.quantization
    codes = idioms.squeeze(idioms.with_quantization(weights, None), [0])
    return idioms.with_quantization(
        codes, held.along(held.axis - 1) if held and held.axis else held
    )


@converts("CONV_3D")
def conv_3d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    out: TfliteTensor,
    padding: Padding,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: FusedActivation,
) -> Value:
    result = apply(
        convolution.conv,
        x,
        apply(movement.transpose, weights_for(x, weights), (4, 0, 1, 2, 3)),
        bias,
        stride=(stride_d, stride_h, stride_w),
        padding=padding.lower(),
        dilation=(dilation_d_factor, dilation_h_factor, dilation_w_factor),
        **quantization_of(out),
    )
    return activated(result, fused_activation_function)


def _same_totals(x_shape: Sequence[int], weights: Value, strides: Sequence[int]) -> list[int]:
    """The total of SAME padding along the rows and the columns."""
    require(len(x_shape) == weights.rank == 4, "the images and the weights must have four axes")
    return list(map(overhang, x_shape[1:3], weights.shape[1:3], integers("strides", strides, 1)))


@converts("TRANSPOSE_CONV")
def transpose_conv(
    output_shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None = None,
    *,
    out: TfliteTensor,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    fused_activation_function: FusedActivation,
    quantized_bias_type: BiasType,
) -> Value:
    """A transposed convolution, whose padding is that of a convolution of the result."""
    shape, strides = idioms.size_list("output_shape", output_shape), (stride_h, stride_w)
    require(x.rank == 4, f"x must have four axes, not {x.shape}")
    ends = padding_widths(padding.lower(), _same_totals(shape, weights, strides))
    full = transposed.full_extents(x.shape[1:3], weights.shape[1:3], strides, (1, 1))
    along = zip(ends, full, shape[1:3], strict=True)
    result = apply(
        transposed.conv2d_transpose,
        x,
        weights_for(x, weights),
        bias,
        stride=strides,
        padding=[(before, n - before - kept) for (before, _), n, kept in along],
        **quantization_of(out),
    )
    require(result.shape == tuple(shape), f"output_shape {shape} does not fit the inputs")
    return activated(result, fused_activation_function)


@converts("custom Convolution2DTransposeBias")
def convolution_2d_transpose_bias(
    x: Value, weights: Value, bias: Value, *, padding: Padding, stride_h: int, stride_w: int
) -> Value:
    """MediaPipe's transposed convolution, whose padding is that of a convolution of the input."""
    strides = stride_h, stride_w
    ends = padding_widths(padding.lower(), _same_totals(x.shape, weights, strides))
    return apply(transposed.conv2d_transpose, plain(x), weights, bias, stride=strides, padding=ends)


def _pool(operator: AnyOperator) -> Build:
    def convert(
        x: Value,
        *,
        padding: Padding,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
        fused_activation_function: FusedActivation,
    ) -> Value:
        size, stride = (filter_height, filter_width), (stride_h, stride_w)
        result = apply(operator, x, size, stride=stride, padding=padding.lower())
        return activated(result, fused_activation_function)

    return convert


def _pool_3d(operator: AnyOperator) -> Build:
    """The converter of a 3D pool, which is a custom operator with TensorFlow's attributes."""

    def convert(
        x: Value,
        *,
        ksize: Sequence[int],
        strides: Sequence[int],
        padding: Padding,
        data_format: Literal["NDHWC"] = "NDHWC",
    ) -> Value:
        size, stride = integers("ksize", ksize), integers("strides", strides)
        require(x.rank == len(size) == len(stride) == 5, "x, ksize and strides must have 5 axes")
        if {*size[::4], *stride[::4]} != {1}:
            raise UnsupportedError("pooling across the batch or the channels")
        return apply(operator, x, size[1:4], stride=stride[1:4], padding=padding.lower())

    return convert


converts.add(
    {
        "AVERAGE_POOL_2D": _pool(pooling.average_pool),
        "L2_POOL_2D": _pool(pooling.l2_pool),
        "MAX_POOL_2D": _pool(pooling.max_pool),
        "custom AveragePool3D": _pool_3d(pooling.average_pool),
        "custom MaxPool3D": _pool_3d(pooling.max_pool),
    }
)


@converts("custom MaxPoolingWithArgmax2D")
def max_pooling_with_argmax_2d(
    x: Value,
    *,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: FusedActivation,
) -> list[Value]:
    """MediaPipe's max pool. Its indices are floats, a tenth too large so that they truncate."""
    size = filter_height, filter_width
    sliding = {"stride": (stride_h, stride_w), "padding": padding.lower()}
    indices = idioms.as_type(apply(pooling.argmax_pool, x, size, **sliding), FLOAT32)
    peaks = activated(apply(pooling.max_pool, x, size, **sliding), fused_activation_function)
    return [peaks, apply(elementwise.add, indices, 0.1)]


@converts("custom MaxUnpooling2D")
def max_unpooling_2d(
    x: Value,
    indices: Value,
    *,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    filter_height: int,
    filter_width: int,
    fused_activation_function: Literal["NONE"],
) -> Value:
    """MediaPipe's unpooling, for windows that tile the result and so have no padding."""
    if (stride_h, stride_w) != (filter_height, filter_width):
        raise UnsupportedError("a stride that differs from the window's size")
    return apply(pooling.max_unpool, x, idioms.as_type(indices, INT32), (stride_h, stride_w))
