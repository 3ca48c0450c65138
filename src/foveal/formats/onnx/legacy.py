"""Operators, and forms of them, that ONNX has since dropped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.onnx import matrix, movement, normalization
from foveal.formats.onnx.elementwise import converts as elementwise_converters
from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import counted_from_front, require
from foveal.ops.nn import activation, elementwise, norms, reduction

converts = Converters()

_NUMPY_BROADCASTING = 7
"""The opset from which operands line up at their last axes."""


def _from_axis(operand: Value, axis: int, x: Value) -> Value:
    """`operand`, with its first axis lined up with `axis` of `x`."""
    (first,) = counted_from_front([axis], x.rank)
    return idioms.unsqueeze(operand, range(operand.rank, x.rank - first))


def _broadcasting_at_an_axis(name: str) -> Build:
    """The early form of a binary operator, in which `axis` says where `b` lines up with `a`."""

    def convert(a: Value, b: Value, *, broadcast: int = 0, axis: int | None = None) -> Value:
        aligned = _from_axis(b, axis, a) if broadcast and axis is not None else b
        result = elementwise_converters.find(name).bind(["a", "b"], {}, {})(a, aligned)
        assert isinstance(result, Value)
        return result

    return convert


for _name in ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"):
    converts(_name, until=_NUMPY_BROADCASTING)(_broadcasting_at_an_axis(_name))


@converts("PRelu", until=_NUMPY_BROADCASTING)
def prelu(x: Value, slope: Value) -> Value:
    """The early form, in which a vector of slopes runs along the channels."""
    along_channels = _from_axis(slope, 1, x) if slope.rank == 1 and x.rank > 1 else slope
    return apply(elementwise.prelu, x, along_channels)


@converts("Gemm", until=_NUMPY_BROADCASTING)
def gemm(
    a: Value,
    b: Value,
    c: Value,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    broadcast: int = 0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    return matrix.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)


@converts("BatchNormalization", until=_NUMPY_BROADCASTING)
def batch_normalization(
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    is_test: int = 0,
    momentum: float = 0.9,
    spatial: int = 1,
    output_count: Literal[1],
) -> Value:
    """The early form. With one output it is in test mode, whatever `is_test` says."""
    return normalization.batch_normalization(
        x, gamma, beta, mean, variance, epsilon=epsilon, spatial=spatial, output_count=1
    )


@converts("Dropout", until=_NUMPY_BROADCASTING)
def dropout(x: Value, *, is_test: int = 0, ratio: float = 0.5, output_count: int) -> list[Value]:
    return movement.dropout_with_float_mask(x, output_count=output_count)


@converts("MeanVarianceNormalization", until=9)
def mean_variance_normalization(
    x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    """Normalisation by the statistics of the whole batch."""
    axes = [axis for axis in range(x.rank) if across_channels or axis != 1]
    if normalize_variance:
        return apply(norms.layer_norm, x, axes=axes, epsilon=0)
    return (Traced(x) - Traced(apply(reduction.mean, x, axes, keepdims=True))).value


@converts("Affine")
def affine(x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return (Traced(x) * alpha + beta).value


@converts("Scale")
def scaled(x: Value, *, scale: float = 1.0) -> Value:
    return (Traced(x) * scale).value


@converts("ImageScaler")
def image_scaler(x: Value, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)) -> Value:
    offsets = _from_axis(constant(np.array(bias, x.dtype.numpy)), 1, x)
    return (Traced(x) * scale + Traced(offsets)).value


@converts("ScaledTanh")
def scaled_tanh(x: Value, *, alpha: float, beta: float) -> Value:
    return scaled(apply(activation.tanh, scaled(x, scale=beta)), scale=alpha)


@converts("ParametricSoftplus")
def parametric_softplus(x: Value, *, alpha: float, beta: float) -> Value:
    return scaled(apply(activation.softplus, scaled(x, scale=beta)), scale=alpha)


@converts("Crop")
def crop(x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    """An image less its borders. `scale` is a height and width, in place of the far borders."""
    is_formed = x.rank == len(border) == 4 and len(scale) in (0, 2)
    require(is_formed, "it takes an image, four borders, and at most a height and a width")
    (left, top, right, bottom), (_, _, height, width) = border, x.shape
    rows, columns = scale or (height - top - bottom, width - left - right)
    fits = min(*border, rows, columns) >= 0 and top + rows <= height and left + columns <= width
    require(fits, f"the crop does not fit in {x.shape}")
    return idioms.subscript(x, [..., slice(top, top + rows), slice(left, left + columns)])


converts("DynamicSlice")(movement.slice_)
