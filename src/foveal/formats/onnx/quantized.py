"""ONNX Runtime's quantized operators that are a float one on dequantized inputs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

from foveal.core.dtypes import FLOAT32
from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.onnx import integer_products, pooling, recurrent, windows
from foveal.formats.onnx.conversion import dequantize_linear, quantize_linear, single, zero
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import counted_from_front, require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import activation, elementwise, reduction, softmaxes

converts = Converters([integer_products.converts])


def _real(x: Value, scale: Value, zero_point: Value | None) -> Value:
    """Codes dequantized, with one scale and zero point."""
    offset = zero_point and single("a zero point", zero_point)
    return dequantize_linear(x, single("a scale", scale), offset)


def _codes_like(like: Value, real: Value, scale: Value, zero_point: Value | None) -> Value:
    """`real` quantized. Without a zero point, the codes have the type of `like`."""
    offset = single("y_zero_point", zero_point or zero(like.dtype))
    return quantize_linear(real, single("y_scale", scale), offset)


def _binary(operator: AnyOperator) -> Build:
    def convert(
        a: Value,
        a_scale: Value,
        a_zero: Value | None = None,
        b: Value | None = None,
        b_scale: Value | None = None,
        b_zero: Value | None = None,
        y_scale: Value | None = None,
        y_zero: Value | None = None,
    ) -> Value:
        other = _real(_given("b", b), _given("b_scale", b_scale), b_zero)
        real = apply(operator, _real(a, a_scale, a_zero), other)
        return _codes_like(a, real, _given("y_scale", y_scale), y_zero)

    return convert


def _given(name: str, value: Value | None) -> Value:
    """An input that is required, though it follows an optional one and so has a default."""
    require(value, f"its input {name!r} is absent")
    assert value is not None
    return value


def _unary(
    function: Callable[[Value], Value],
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    y_scale: Value | None,
    y_zero: Value | None,
) -> Value:
    """`function` of dequantized `x`, quantized again."""
    return _codes_like(x, function(_real(x, x_scale, x_zero)), _given("y_scale", y_scale), y_zero)


converts.add(
    {
        "com.microsoft.QLinearAdd": _binary(elementwise.add),
        "com.microsoft.QLinearMul": _binary(elementwise.multiply),
    }
)


@converts("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
) -> Value:
    return _unary(lambda real: apply(activation.sigmoid, real), x, x_scale, x_zero, y_scale, y_zero)


@converts("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    function = functools.partial(apply, activation.leaky_relu, alpha=alpha)
    return _unary(function, x, x_scale, x_zero, y_scale, y_zero)


@converts("com.microsoft.QLinearSoftmax")
def qlinear_softmax(
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """The softmax of that `opset`. Before 13, `axis` and all after it count as one."""
    (first,) = counted_from_front([axis], x.rank)
    shape = x.shape if opset >= 13 else (*x.shape[:first], math.prod(x.shape[first:]))

    def softmax(real: Value) -> Value:
        rows = apply(softmaxes.softmax, idioms.reshape(real, shape), first)
        return idioms.reshape(rows, x.shape)

    return _unary(softmax, x, x_scale, x_zero, y_scale, y_zero)


@converts("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    y_scale: Value,
    y_zero: Value,
    *,
    channels_last: Literal[0, 1] = 0,
) -> Value:
    axes = tuple(range(2 - channels_last, x.rank - channels_last))
    function = functools.partial(apply, reduction.mean, axes=axes, keepdims=True)
    return _unary(function, x, x_scale, x_zero, y_scale, y_zero)


@converts("com.microsoft.QLinearAveragePool")
def qlinear_average_pool(
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    auto_pad: windows.AutoPad = "NOTSET",
    ceil_mode: int = 0,
    channels_last: Literal[0, 1] = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    def pool(real: Value) -> Value:
        mean = pooling.average_pool(
            windows.channels_to_front(real) if channels_last else real,
            kernel_shape=kernel_shape,
            auto_pad=auto_pad,
            ceil_mode=ceil_mode,
            count_include_pad=count_include_pad,
            pads=pads,
            strides=strides,
        )
        return windows.channels_to_end(mean) if channels_last else mean

    return _unary(pool, x, x_scale, x_zero, y_scale, y_zero)


@converts("com.microsoft.QLinearConcat")
def qlinear_concat(y_scale: Value, y_zero: Value, *inputs: Value, axis: int) -> Value:
    require(inputs and len(inputs) % 3 == 0, "each tensor needs a scale and a zero point")
    parts = [_real(*inputs[start : start + 3]) for start in range(0, len(inputs), 3)]
    return _codes_like(inputs[0], idioms.concatenate(parts, axis), y_scale, y_zero)


@converts("com.microsoft.QLinearWhere")
def qlinear_where(
    condition: Value,
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    sides = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)
    return _codes_like(a, apply(elementwise.where, condition, *sides), y_scale, y_zero)


def _real_gates(codes: Value, scale: Value | None, zero_point: Value | None) -> Value:
    """An LSTM's weights, dequantized and transposed from directions x inputs x gates.

    There are parameters for each direction, or for each gate of it.
    """
    weights = idioms.swap_last_axes(codes)
    quantum, offset = (
        Traced(idioms.as_type(idioms.reshape(each, (codes.shape[0], -1, 1)), FLOAT32))
        for each in (_given("a scale", scale), _given("a zero point", zero_point))
    )
    return ((Traced(idioms.as_type(weights, FLOAT32)) - offset) * quantum).value


@converts("com.microsoft.DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    w_scale: Value | None = None,
    w_zero: Value | None = None,
    r_scale: Value | None = None,
    r_zero: Value | None = None,
    *,
    clip: float | None = None,
    direction: recurrent.Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Literal[0, 1] = 0,
) -> list[Value]:
    """A float LSTM on dequantized weights. ONNX Runtime also rounds the activations."""
    return recurrent.lstm(
        x,
        _real_gates(w, w_scale, w_zero),
        _real_gates(r, r_scale, r_zero),
        bias,
        sequence_lens,
        initial_h,
        initial_c,
        peepholes,
        clip=clip,
        direction=direction,
        hidden_size=hidden_size,
        input_forget=input_forget,
    )
