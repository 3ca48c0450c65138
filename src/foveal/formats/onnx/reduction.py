"""Reductions, global pooling and normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.idioms import Integers
from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import normalization, reduction

converts = Converters()

Reducer: TypeAlias = Callable[[Value, Sequence[int], bool], Value]


def _sum(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    return idioms.as_type(apply(reduction.sum, x, axes, keepdims=keepdims), x.dtype)


def _extreme(operator: AnyOperator) -> Reducer:
    """The extreme of nothing is the far end of the type's range."""

    def reducer(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
        if not x.type.size:
            lowest, highest = x.dtype.limits
            far_end = lowest if operator is reduction.max else highest
            shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
            x = constant(np.full(shape, far_end, x.dtype.numpy))
        return apply(operator, x, axes, keepdims=keepdims)

    return reducer


def _reduction(reducer: Reducer) -> Build:
    def convert(
        x: Value, axes: Integers = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        chosen = idioms.counted_from_front(idioms.integer_list("axes", axes), x.rank)
        if noop_with_empty_axes and not chosen:
            return x
        return reducer(x, sorted(set(chosen or range(x.rank))), bool(keepdims))

    return convert


def _global_pool(operator: AnyOperator) -> Build:
    return lambda x: apply(operator, x, tuple(range(2, x.rank)), keepdims=True)


def _along_axis(operator: AnyOperator) -> Build:
    return lambda x, *, axis=-1: apply(operator, x, axis)


def _over_trailing_axes(operator: AnyOperator) -> Build:
    """Before opset 13, `axis` and all that follow it count as one."""

    def convert(x: Value, *, axis: int = 1) -> Value:
        (first,) = idioms.counted_from_front([axis], x.rank)
        rows = idioms.reshape(x, (*x.shape[:first], math.prod(x.shape[first:])))
        return idioms.reshape(apply(operator, rows, -1), x.shape)

    return convert


converts.add(
    {
        "GlobalAveragePool": _global_pool(reduction.mean),
        "GlobalMaxPool": _global_pool(reduction.max),
        "LogSoftmax": _over_trailing_axes(normalization.log_softmax),
        "ReduceMax": _reduction(_extreme(reduction.max)),
        "ReduceMean": _reduction(idioms.mean),
        "ReduceMin": _reduction(_extreme(reduction.min)),
        "ReduceSum": _reduction(_sum),
        "Softmax": _over_trailing_axes(normalization.softmax),
    }
)
converts("LogSoftmax", since=13)(_along_axis(normalization.log_softmax))
converts("Softmax", since=13)(_along_axis(normalization.softmax))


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
