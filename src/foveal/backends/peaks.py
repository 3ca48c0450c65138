"""The loops that find a device's limits. Each back end decides who runs them, and times them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass

from foveal.backends.lowering.axes import lane_numbers
from foveal.core.dtypes import FLOAT32, INT32, DType
from foveal.ir.arithmetic import multiply_add
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.intrinsics import DotProduct
from foveal.ir.tensor import Tensor

CHAINS = 12
"""Enough independent sums to hide an instruction's latency, and few enough for 16 registers."""

ATTEMPTS = 10


@dataclass(frozen=True)
class MultiplyAdd:
    dtype: DType
    products: int
    """How many one lane adds up."""
    apply: Callable[[Expr, Expr, Expr], Expr]

    def operations(self, lanes: int, rounds: int) -> int:
        return 2 * self.products * lanes * CHAINS * rounds


FLOAT_MULTIPLY_ADD = MultiplyAdd(FLOAT32, 1, multiply_add)


def integer_multiply_add(dots: tuple[DotProduct, ...]) -> MultiplyAdd:
    """By the first of a device's dot products, if it has any."""
    if dots:
        return MultiplyAdd(INT32, dots[0].width, dots[0])
    return MultiplyAdd(INT32, 1, lambda left, right, addend: left * right + addend)


def sums_in_registers(builder: Builder, step: MultiplyAdd, lanes: int, rounds: int) -> Expr:
    """Each sum is also a factor of its next term, so that no compiler can shorten the loop."""
    start, lane = Tensor(((CHAINS + 1) * lanes,), step.dtype), lane_numbers(lanes)
    factor = builder.let(start[CHAINS * lanes + lane])
    sums = [builder.variable(start[chain * lanes + lane]) for chain in range(CHAINS)]
    with builder.loop(0, rounds):
        for total in sums:
            builder.assign(total, step.apply(total, factor, total))
    combined: Expr = functools.reduce(operator.add, sums)
    return combined
