"""Binary search, as an expression."""

from __future__ import annotations

from collections.abc import Callable

from foveal.core.dtypes import INT32
from foveal.ir.arithmetic import cast, select
from foveal.ir.expr import Expr, Operand
from foveal.ir.tensor import while_loop


def bisect(start: Operand, stop: Operand, is_before: Callable[[Expr], Expr]) -> Expr:
    """The first int32 in [start, stop) that is not `is_before`, or else `stop`.

    `is_before` must be safe to evaluate for any value.
    """

    def halve(_: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr, Expr]:
        middle = low + (high - low >> 1)
        is_early = is_before(middle)
        low, high = select(is_early, middle + 1, low), select(is_early, high, middle)
        return low < high, low, high

    first, end = cast(start, INT32), cast(stop, INT32)
    return while_loop((first < end, first, end), halve)[1]
