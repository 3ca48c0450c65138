"""Building a pixel from its channels."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.ir.arithmetic import equal, select
from foveal.ir.expr import Expr


def pick(index: Expr, values: Sequence[Expr]) -> Expr:
    """`values[index]`. The choice folds away once the compiler unrolls the channels."""
    chosen = values[0]
    for place, value in enumerate(values[1:], 1):
        chosen = select(equal(index, place), value, chosen)
    return chosen
