"""What ONNX Runtime's optimiser joins into one operator. Foveal parts them, to fuse them itself."""

from __future__ import annotations

import functools
from typing import Literal

from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.tracing import Traced
from foveal.ops.nn import activation, elementwise, norms

converts = Converters()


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
