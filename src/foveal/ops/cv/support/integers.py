"""Integer arithmetic that never wraps, in int32 wherever the operands' ranges allow."""

from __future__ import annotations

from collections.abc import Callable

from foveal.core.dtypes import INT32, INT64, LARGEST_EXACT_FLOAT32, DType
from foveal.ir.arithmetic import cast, clamp, is_nan, round_half_even, select
from foveal.ir.expr import Expr
from foveal.ir.operations import Bounds


def type_holding(*ranges: Bounds) -> DType:
    """int32 if it holds all of these ranges, else int64."""
    return INT32 if all(INT32.holds(*each) for each in ranges) else INT64


def exactly(function: Callable[..., Expr], *integers: Expr) -> Expr:
    """`function` of the integers, in a type that holds them and its result."""
    reach = function(*(cast(each, INT64) for each in integers)).bounds
    dtype = type_holding(reach, *(each.bounds for each in integers))
    return function(*(cast(each, dtype) for each in integers))


def whole(number: Expr, low: float, high: float, if_nan: float = 0) -> Expr:
    """`number`, rounded half to even and brought into [low, high]."""
    if number.dtype.is_float:
        # float32 may round a large limit either way, so the integers below apply the true one.
        is_small = max(-low, high) <= LARGEST_EXACT_FLOAT32
        via, reach = (INT32, LARGEST_EXACT_FLOAT32) if is_small else (INT64, 2**62)
        bounded = clamp(select(is_nan(number), 0, number), -reach, reach)
        number = select(is_nan(number), if_nan, cast(round_half_even(bounded), via))
    bounded = clamp(cast(number, type_holding(number.bounds, (low, high))), low, high)
    return cast(bounded, type_holding(bounded.bounds))
