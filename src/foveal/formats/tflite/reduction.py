"""Reductions and softmax."""

from __future__ import annotations

import math

from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.tflite.reader import Tensor
from foveal.formats.tflite.results import plain, steps_of
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import normalization, reduction

converts = Converters()


def _distinct(x: Value, axes: Value) -> list[int]:
    """TFLite lets an axis be named twice."""
    return sorted(set(idioms.counted_from_front(idioms.integer_list("axes", axes), x.rank)))


def _extreme(operator: AnyOperator) -> Build:
    def convert(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return apply(operator, x, _distinct(x, axes), keepdims=keep_dims)

    return convert


converts.add(
    {
        "LOG_SOFTMAX": lambda x: apply(normalization.log_softmax, plain(x)),
        "REDUCE_ALL": _extreme(reduction.min),
        "REDUCE_ANY": _extreme(reduction.max),
        "REDUCE_MAX": _extreme(reduction.max),
        "REDUCE_MIN": _extreme(reduction.min),
    }
)


@converts("MEAN")
def mean(x: Value, axes: Value, *, out: Tensor, keep_dims: bool = False) -> Value:
    if x.quantization:
        return apply(reduction.mean, x, _distinct(x, axes), keepdims=keep_dims, **steps_of(out))
    return idioms.mean(x, _distinct(x, axes), keep_dims)


@converts("SUM")
def sum_(x: Value, axes: Value, *, out: Tensor, keep_dims: bool = False) -> Value:
    chosen = _distinct(x, axes)
    if x.quantization and (held := out.quantization):
        # A sum of n has the same codes as their mean, in steps that are n times finer.
        finer = held.scale / max(math.prod(x.shape[axis] for axis in chosen), 1)
        return apply(
            reduction.mean, x, chosen, keepdims=keep_dims, scale=finer, zero_point=held.zero_point
        )
    return idioms.as_type(apply(reduction.sum, x, chosen, keepdims=keep_dims), x.dtype)


@converts("SOFTMAX")
def softmax(x: Value, *, out: Tensor, beta: float) -> Value:
    return apply(normalization.softmax, x, beta=beta, **steps_of(out))
