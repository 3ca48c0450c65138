"""Normalisation, by stored statistics or those of the input itself.

`stash_type` asks for statistics in float32, which is the least that Foveal sums in.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from foveal.core.dtypes import FLOAT32
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx.windows import Layout
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value
from foveal.ops.arguments import counted_from_front
from foveal.ops.nn import normalization, norms

converts = Converters()


def _from(axis: int, x: Value) -> list[int]:
    return list(range(counted_from_front([axis], x.rank)[0], x.rank))


@converts("BatchNormalization")
def batch_normalization(
    x: Value,
    gamma: Value,
    beta: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: Literal[0] = 0,
    output_count: Literal[1],
) -> Value:
    """`momentum` acts only in training, which further outputs also ask for."""
    return apply(normalization.batch_norm, x, mean, variance, gamma, beta, epsilon=epsilon, axis=1)


@converts("LayerNormalization")
def layer_normalization(
    x: Value,
    gamma: Value,
    beta: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    output_count: int,
) -> Sequence[Value]:
    axes = _from(axis, x)
    result = apply(norms.layer_norm, x, gamma, beta, axes=axes, epsilon=epsilon)
    if output_count == 1:
        return [result]
    statistics = make_node(norms.layer_statistics, x, axes, epsilon=epsilon).outputs
    return [result, *(idioms.as_type(each, FLOAT32) for each in statistics)][:output_count]


@converts("RMSNormalization")
def rms_normalization(
    x: Value, gamma: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Value:
    result = apply(norms.rms_norm, x, gamma, axes=_from(axis, x), epsilon=epsilon)
    return idioms.as_type(result, gamma.dtype)


def _group_norm(x: Value, gamma: Value, beta: Value, groups: int | None, epsilon: float) -> Value:
    """Images go channels last, as they do for the convolutions around."""
    if x.rank < 4:
        return apply(norms.group_norm, x, gamma, beta, groups=groups, axis=1, epsilon=epsilon)
    layout = Layout(x.rank)
    image = layout.channels_last(x)
    return layout.channels_first(
        apply(norms.group_norm, image, gamma, beta, groups=groups, epsilon=epsilon)
    )


@converts("InstanceNormalization")
def instance_normalization(x: Value, gamma: Value, beta: Value, *, epsilon: float = 1e-5) -> Value:
    return _group_norm(x, gamma, beta, None, epsilon)


@converts("GroupNormalization", since=21)
def group_normalization(
    x: Value,
    gamma: Value,
    beta: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> Value:
    return _group_norm(x, gamma, beta, num_groups, epsilon)


@converts("LRN")
def lrn(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    layout = Layout(x.rank)
    image = layout.channels_last(x)
    return layout.channels_first(
        apply(norms.local_response_norm, image, size, alpha=alpha, beta=beta, bias=bias)
    )


@converts("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    return apply(norms.lp_normalize, x, axis, p=p)
