"""The loops that find a device's limits. Each back end decides who runs them, and times them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.backends.protocol import Arithmetic, MemoryLevel
from foveal.core.dtypes import FLOAT32, INT32, DType
from foveal.ir.arithmetic import multiply_add
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent
from foveal.ir.intrinsics import DotProduct
from foveal.ir.tensor import Tensor

CHAINS = 12
"""The independent sums: enough to hide an instruction's latency, and few for 16 registers."""

ATTEMPTS = 12

_SAME_LEVEL = 0.75
"""The share of a level's bandwidth that larger arrays must keep to count as lying in it."""


@dataclass(frozen=True)
class MultiplyAdd:
    """One kind of multiply-add instruction, whose peak is to be measured."""

    dtype: DType
    products: int
    """How many products one lane adds up."""
    apply: Callable[[Expr, Expr, Expr], Expr]

    def operations(self, lanes: int, rounds: int) -> int:
        """The operations that `sums_in_registers` does with it."""
        return 2 * self.products * lanes * CHAINS * rounds


def arithmetic_of(dot: DotProduct) -> Arithmetic:
    """The kind of peak that applies to a dot-product instruction."""
    return "int8 dot" if dot.left.size == 1 else "int16 dot"


def multiply_adds(dots: Iterable[DotProduct], plain: MultiplyAdd) -> dict[Arithmetic, MultiplyAdd]:
    """The step that measures each kind of arithmetic, on a device with these dot products."""
    by_words = {arithmetic_of(dot): MultiplyAdd(INT32, dot.width, dot) for dot in dots}
    return {
        "float32 FMA": MultiplyAdd(FLOAT32, 1, multiply_add),
        **by_words,
        "plain integer": plain,
    }


def memory_levels(bandwidths: Mapping[int, float]) -> list[MemoryLevel]:
    """The levels of a device's memory, from the bandwidth at each of several sizes in bytes.

    What large arrays reach, small ones could too, but for the cost of starting on them.
    """
    levels: list[MemoryLevel] = []
    fastest = max(bandwidths.values())
    for size in sorted(bandwidths):
        best = max(rate for larger, rate in bandwidths.items() if larger >= size)
        if best < _SAME_LEVEL * fastest:
            levels.append(MemoryLevel(fastest, size))
            fastest = best
    return [*levels, MemoryLevel(fastest, None)]


def sums_in_registers(builder: Builder, step: MultiplyAdd, lanes: int, rounds: Extent) -> Expr:
    """Emits a loop of multiply-adds that touches no memory, and returns a value that needs them.

    Each sum is also a factor of its next term, so that no compiler can shorten the loop.
    """
    start, lane = Tensor(((CHAINS + 1) * lanes,), step.dtype), lane_numbers(lanes)
    factor = builder.let(start[CHAINS * lanes + lane])
    sums = [builder.variable(start[chain * lanes + lane]) for chain in range(CHAINS)]
    with builder.loop(0, rounds):
        for total in sums:
            builder.assign(total, step.apply(total, factor, total))
    combined: Expr = functools.reduce(operator.add, sums)
    return combined
