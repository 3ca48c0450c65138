"""What ONNX Runtime's optimiser joins into one operator. Foveal parts them, to fuse them itself."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal, TypeAlias

from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx import matrix, windows
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.tracing import Traced
from foveal.ops.arguments import require
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import activation, elementwise, norms

converts = Converters()

_Activation: TypeAlias = Literal["", "Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh"]
_ACTIVATIONS: dict[str, tuple[AnyOperator, int]] = {
    "Clip": (activation.clip, 2),
    "HardSigmoid": (activation.hard_sigmoid, 2),
    "LeakyRelu": (activation.leaky_relu, 1),
    "Relu": (activation.relu, 0),
    "Sigmoid": (activation.sigmoid, 0),
    "Tanh": (activation.tanh, 0),
}
"""Each with the number of its parameters."""


def _activated(x: Value, name: _Activation, parameters: Sequence[float]) -> Value:
    if not name:
        return x
    operator, count = _ACTIVATIONS[name]
    require(len(parameters) == count, f"{name} takes {count} parameters, not {len(parameters)}")
    return apply(operator, x, *parameters)


def _sum(*terms: Value | None) -> Value:
    return functools.reduce(functools.partial(apply, elementwise.add), filter(None, terms))


converts.add(
    {
        "com.microsoft.BiasGelu": lambda x, bias: apply(activation.gelu, _sum(x, bias)),
        "com.microsoft.Gelu": lambda x: apply(activation.gelu, x),
    }
)


@converts("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return apply(activation.gelu, _sum(x, bias), approximate=True)


@converts("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return apply(elementwise.multiply, x, apply(activation.sigmoid, Traced(x) * alpha))


@converts("com.microsoft.FusedConv")
def fused_conv(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    addend: Value | None = None,
    *,
    activation: _Activation = "",
    activation_params: Sequence[float] = (),
    auto_pad: windows.AutoPad = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    sums = windows.conv(
        x,
        weights,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    require(not addend or addend.shape == sums.shape, f"z must have the shape {sums.shape}")
    return _activated(_sum(sums, addend), activation, activation_params)


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: _Activation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
) -> Value:
    product = matrix.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = [each for each in (activation_alpha, activation_beta) if each is not None]
    return _activated(product, activation, parameters)


@converts("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,  # noqa: N803
    transB: int = 0,  # noqa: N803
    transBatchA: Literal[0] = 0,  # noqa: N803
    transBatchB: Literal[0] = 0,  # noqa: N803
) -> Value:
    left = idioms.swap_last_axes(a) if transA and a.rank > 1 else a
    right = idioms.swap_last_axes(b) if transB and b.rank > 1 else b
    return apply(elementwise.multiply, idioms.matmul(left, right), alpha)


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
    output_count: Literal[1],
) -> Value:
    return apply(norms.layer_norm, _sum(x, skip, bias), gamma, beta, epsilon=epsilon)
