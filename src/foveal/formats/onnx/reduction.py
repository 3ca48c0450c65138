"""Reductions, running totals, global pooling and softmax."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from foveal.core.dtypes import working_float
from foveal.formats import idioms
from foveal.formats.converters import Build, Converters
from foveal.formats.idioms import Integers
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import counted_from_front
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import activation, elementwise, reduction, scans, softmaxes

converts = Converters()

Reducer: TypeAlias = Callable[[Value, Sequence[int], bool], Value]


def _total(operator: AnyOperator, neutral: int = 0) -> Reducer:
    """A reducer that keeps the type of its input, and gives `neutral` for no elements."""
    return lambda x, axes, keepdims: idioms.as_type(
        apply(operator, idioms.never_empty(x, axes, neutral), axes, keepdims=keepdims), x.dtype
    )


def _function_of_total(function: AnyOperator, total: AnyOperator) -> Reducer:
    """A reducer for `function(total(x))`. The total is a float, as it may overflow `x`'s type."""

    def reducer(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
        wide = idioms.as_type(x, working_float(x.dtype))
        return idioms.as_type(apply(function, _total(total)(wide, axes, keepdims)), x.dtype)

    return reducer


def _sum_of_magnitudes(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    return _total(reduction.sum)(apply(activation.abs, x), axes, keepdims)


def _log_sum_exp(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """`log(sum(exp(x)))`, with any finite maximum taken out first so that nothing overflows."""
    wide = idioms.as_type(x, working_float(x.dtype))
    peak = idioms.extreme(reduction.max, wide, axes, True)
    is_finite = apply(elementwise.less, apply(activation.abs, peak), math.inf)
    shift = apply(elementwise.where, is_finite, peak, 0)
    terms = apply(activation.exp, apply(elementwise.subtract, wide, shift))
    logarithm = apply(activation.log, apply(reduction.sum, terms, axes, keepdims=keepdims))
    restored = apply(elementwise.add, logarithm, idioms.reshape(shift, logarithm.shape))
    return idioms.as_type(restored, x.dtype)


def _reduction(reducer: Reducer) -> Build:
    """The converter of a `Reduce` operator, from its reducer."""

    def convert(
        x: Value, axes: Integers = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        chosen = counted_from_front(idioms.integer_list("axes", axes), x.rank)
        default = () if noop_with_empty_axes else range(x.rank)
        return reducer(x, sorted(set(chosen or default)), bool(keepdims))

    return convert


def _scan(operator: AnyOperator) -> Build:
    def convert(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        along = idioms.integer("axis", axis)
        return apply(operator, x, along, exclusive=bool(exclusive), reverse=bool(reverse))

    return convert


def _global_pool(operator: AnyOperator) -> Build:
    return lambda x: apply(operator, x, tuple(range(2, x.rank)), keepdims=True)


def _along_axis(operator: AnyOperator) -> Build:
    return lambda x, *, axis=-1: apply(operator, x, axis)


def _over_trailing_axes(operator: AnyOperator) -> Build:
    """The converter for opsets before 13, in which `axis` and all that follow it count as one."""

    def convert(x: Value, *, axis: int = 1) -> Value:
        (first,) = counted_from_front([axis], x.rank)
        rows = idioms.reshape(x, (*x.shape[:first], math.prod(x.shape[first:])))
        return idioms.reshape(apply(operator, rows, -1), x.shape)

    return convert


converts.add(
    {
        "CumProd": _scan(scans.cumprod),
        "CumSum": _scan(scans.cumsum),
        "GlobalAveragePool": _global_pool(reduction.mean),
        "GlobalMaxPool": _global_pool(reduction.max),
        "Hardmax": _over_trailing_axes(reduction.hardmax),
        "LogSoftmax": _over_trailing_axes(softmaxes.log_softmax),
        "ReduceL1": _reduction(_sum_of_magnitudes),
        "ReduceL2": _reduction(_function_of_total(activation.sqrt, reduction.sum_squares)),
        "ReduceLogSum": _reduction(_function_of_total(activation.log, reduction.sum)),
        "ReduceLogSumExp": _reduction(_log_sum_exp),
        "ReduceMax": _reduction(functools.partial(idioms.extreme, reduction.max)),
        "ReduceMean": _reduction(idioms.mean),
        "ReduceMin": _reduction(functools.partial(idioms.extreme, reduction.min)),
        "ReduceProd": _reduction(_total(reduction.prod, 1)),
        "ReduceSum": _reduction(_total(reduction.sum)),
        "ReduceSumSquare": _reduction(_total(reduction.sum_squares)),
        "Softmax": _over_trailing_axes(softmaxes.softmax),
    }
)
converts("Hardmax", since=13)(_along_axis(reduction.hardmax))
converts("LogSoftmax", since=13)(_along_axis(softmaxes.log_softmax))
converts("Softmax", since=13)(_along_axis(softmaxes.softmax))
