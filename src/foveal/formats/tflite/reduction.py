"""Reductions and softmax."""

from __future__ import annotations

from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.tflite.common import coded_as, quantization_of, real
from foveal.formats.tflite.reader import TfliteTensor
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import counted_from_front
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import reduction, scans, softmaxes

converts = Converters()


def _distinct(x: Value, axes: Value) -> list[int]:
    """The axes to reduce. TFLite lets one be named twice, and a scalar be reduced along any."""
    named = idioms.integer_list("axes", axes)
    return sorted(set(counted_from_front(named, x.rank))) if x.rank else []


def _extreme(operator: AnyOperator) -> Build:
    def convert(x: Value, axes: Value, *, keep_dims: bool = False) -> Value:
        return idioms.extreme(operator, x, _distinct(x, axes), keep_dims, finite=True)

    return convert


converts.add(
    {
        "LOG_SOFTMAX": lambda x, *, out: apply(softmaxes.log_softmax, x, **quantization_of(out)),
        "REDUCE_ALL": _extreme(reduction.min),
        "REDUCE_ANY": _extreme(reduction.max),
        "REDUCE_MAX": _extreme(reduction.max),
        "REDUCE_MIN": _extreme(reduction.min),
    }
)


@converts("MEAN")
def mean(x: Value, axes: Value, *, out: TfliteTensor, keep_dims: bool = False) -> Value:
    if x.quantization:
        return apply(
            reduction.mean, x, _distinct(x, axes), keepdims=keep_dims, **quantization_of(out)
        )
    return idioms.mean(x, _distinct(x, axes), keep_dims)


@converts("SUM")
def sum_(x: Value, axes: Value, *, out: TfliteTensor, keep_dims: bool = False) -> Value:
    total = apply(reduction.sum, x, _distinct(x, axes), keepdims=keep_dims, **quantization_of(out))
    return idioms.as_type(total, x.dtype)


@converts("REDUCE_PROD")
def prod(x: Value, axes: Value, *, out: TfliteTensor, keep_dims: bool = False) -> Value:
    product = apply(reduction.prod, real(x), _distinct(x, axes), keepdims=keep_dims)
    return idioms.as_type(coded_as(out, product), x.dtype)


@converts("SOFTMAX")
def softmax(x: Value, *, out: TfliteTensor, beta: float) -> Value:
    return apply(softmaxes.softmax, x, beta=beta, **quantization_of(out))


@converts("CUMSUM")
def cumsum(
    x: Value, axis: Value, *, out: TfliteTensor, exclusive: bool = False, reverse: bool = False
) -> Value:
    along = idioms.integer("axis", axis)
    return coded_as(out, apply(scans.cumsum, real(x), along, exclusive=exclusive, reverse=reverse))
