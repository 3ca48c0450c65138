"""Convolution and pooling."""

from __future__ import annotations

from typing import Literal, TypeAlias

from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.tflite.reader import Tensor
from foveal.formats.tflite.results import Activation, BiasType, activated, steps_of, weights_for
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import convolution, pooling

converts = Converters()

Padding: TypeAlias = Literal["SAME", "VALID"]


@converts("CONV_2D")
def conv_2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    out: Tensor,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
    quantized_bias_type: BiasType,
) -> Value:
    """Weights with fewer channels than the input make a grouped convolution."""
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
        **steps_of(out),
    )
    return activated(result, fused_activation_function)


@converts("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    out: Tensor,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: Activation,
    depth_multiplier: int,
) -> Value:
    """The schema calls `depth_multiplier` redundant: the shapes decide it."""
    result = apply(
        convolution.depthwise_conv2d,
        x,
        _without_first_axis(weights_for(x, weights)),
        bias,
        stride=(stride_h, stride_w),
        padding=padding.lower(),
        dilation=(dilation_h_factor, dilation_w_factor),
        **steps_of(out),
    )
    return activated(result, fused_activation_function)


def _without_first_axis(weights: Value) -> Value:
    held = weights.quantization
    codes = idioms.squeeze(idioms.with_quantization(weights, None), [0])
    return idioms.with_quantization(
        codes, held.along(held.axis - 1) if held and held.axis else held
    )


def _pool(operator: AnyOperator) -> Build:
    def convert(
        x: Value,
        *,
        padding: Padding,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
        fused_activation_function: Activation,
    ) -> Value:
        size, stride = (filter_height, filter_width), (stride_h, stride_w)
        result = apply(operator, x, size, stride=stride, padding=padding.lower())
        return activated(result, fused_activation_function)

    return convert


converts.add(
    {"AVERAGE_POOL_2D": _pool(pooling.average_pool), "MAX_POOL_2D": _pool(pooling.max_pool)}
)
