"""Normalisation, by stored statistics or those of the input itself.

`stash_type` is the type of the statistics. Foveal never sums in less than float32.
"""

from __future__ import annotations

import math
from typing import Literal

from foveal.core.dtypes import FLOAT32, FLOAT64
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx.messages import ElementType
from foveal.formats.onnx.windows import SpatialAxes
from foveal.graph.build import apply, make_node
from foveal.graph.graph import Value
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import counted_from_front, require
from foveal.ops.nn import activation, conversion, norms, reduction

converts = Converters()


def _from(axis: int, x: Value) -> list[int]:
    """`axis` and all the axes after it."""
    return list(range(counted_from_front([axis], x.rank)[0], x.rank))


def _stashed(x: Value, stash_type: int) -> Value:
    """`x` in the type that its statistics are to be computed in."""
    return idioms.as_type(x, FLOAT64) if stash_type == ElementType.DOUBLE else x


def _statistic(value: Value, stash_type: int) -> Value:
    """A value in the type that statistics are returned in."""
    return idioms.as_type(value, FLOAT64 if stash_type == ElementType.DOUBLE else FLOAT32)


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
    spatial: int = 1,
    training_mode: Literal[0] = 0,
    output_count: Literal[1],
) -> Value:
    """Batch norm at inference. `momentum` acts only in training, as do further outputs.

    Without `spatial`, each element of an item has statistics of its own. A vector has one channel.
    """
    statistics, items = [mean, variance, gamma, beta], x
    if x.rank == 1 or (not spatial and mean.rank > 1):
        statistics = [idioms.reshape(each, (each.type.size,)) for each in statistics]
        items = idioms.reshape(x, (idioms.extent_of(x, 0), math.prod(x.shape[1:])))
    result = apply(norms.batch_norm, items, *statistics, epsilon=epsilon, axis=1)
    return idioms.reshape(result, x.shape)


@converts("LayerNormalization")
def layer_normalization(
    x: Value,
    gamma: Value,
    beta: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int,
) -> list[Value]:
    axes, wide = _from(axis, x), _stashed(x, stash_type)
    normal = apply(norms.layer_norm, wide, gamma, beta, axes=axes, epsilon=epsilon)
    result = idioms.as_type(normal, x.dtype)
    if output_count == 1:
        return [result]
    statistics = make_node(norms.layer_statistics, wide, axes, epsilon=epsilon).outputs
    return [result, *(_statistic(each, stash_type) for each in statistics)][:output_count]


@converts("SimplifiedLayerNormalization")
@converts("RMSNormalization")
def rms_normalization(
    x: Value,
    gamma: Value,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    output_count: int,
) -> list[Value]:
    """The RMS norm. ONNX Runtime's own form can also give what it has multiplied `x` by."""
    axes, wide = _from(axis, x), _stashed(x, stash_type)
    normal = apply(norms.rms_norm, wide, gamma, axes=axes, epsilon=epsilon)
    result = idioms.as_type(normal, gamma.dtype)
    if output_count == 1:
        return [result]
    squares = apply(activation.square, _statistic(x, stash_type))
    mean = Traced(apply(reduction.mean, squares, axes, keepdims=True))
    return [result, apply(activation.rsqrt, mean + epsilon)]


def _group_norm(x: Value, gamma: Value, beta: Value, groups: int | None, epsilon: float) -> Value:
    """A group norm. Images go channels last for it, as they do for the convolutions around."""
    if x.rank < 4:
        return apply(norms.group_norm, x, gamma, beta, groups=groups, axis=1, epsilon=epsilon)
    axes = SpatialAxes(x.rank)
    image = axes.channels_last(x)
    return axes.channels_first(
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
    stash_type: int = 1,
) -> Value:
    normal = _group_norm(_stashed(x, stash_type), gamma, beta, num_groups, epsilon)
    return idioms.as_type(normal, x.dtype)


@converts("GroupNormalization")
def group_normalization_by_group(
    x: Value, gamma: Value, beta: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    """The form before opset 21, whose `gamma` and `beta` have an entry for each group."""
    channels = idioms.extent_of(x, 1)
    require(num_groups > 0, f"num_groups must be positive, not {num_groups}")
    gains, shifts = (
        apply(conversion.spread_blocks, each, 0, channels // num_groups, channels)
        for each in (gamma, beta)
    )
    return _group_norm(x, gains, shifts, num_groups, epsilon)


@converts("LRN")
def lrn(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    axes = SpatialAxes(x.rank)
    image = axes.channels_last(x)
    return axes.channels_first(
        apply(norms.local_response_norm, image, size, alpha=alpha, beta=beta, bias=bias)
    )


@converts("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    return apply(norms.lp_normalize, x, axis, p=p)
