"""Blocked, compensated summation, in which the error of a float sum does not grow with its length.

Terms are added in runs. After each run the accumulator is carried into a second one, and the
rounding error of that addition starts the next run. Only the error within a run remains: for equal
terms, the worst case in practice, at most 2e-8 of the total for each term of the run in float32.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from foveal.backends.lowering.loops.axes import StripMining, ceil_divide
from foveal.ir.arithmetic import add_with_error, clamp, const, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Const, Expr, Var
from foveal.ir.index import as_index, volume

LONGEST_GEMM_RUN = 384
"""The longest run within float32's tolerance. A register tile pays for each carry in spills."""

MOST_PLAIN_CARRIES = 32
"""The most carries that go uncompensated, since so few additions lose too little."""


class Carries:
    """The totals of the runs that some accumulators have finished."""

    def __init__(self, builder: Builder, accumulators: Sequence[Var], most_runs: int) -> None:
        self._builder, self._compensates = builder, most_runs > MOST_PLAIN_CARRIES
        self._carried = {
            each: builder.variable(splat(const(0, each.dtype), each.lanes), "carried")
            for each in accumulators
        }

    def carry(self) -> None:
        """Ends a run."""
        builder = self._builder
        for running, carried in self._carried.items():
            total, lost = add_with_error(carried, running)
            total = builder.let(total)
            builder.assign(running, lost if self._compensates else 0)
            builder.assign(carried, total)

    def scale(self, accumulator: Var, factor: Expr) -> None:
        """Multiplies the whole sum of an accumulator by a factor."""
        for part in (accumulator, self._carried.get(accumulator)):
            if part is not None:
                self._builder.assign(part, part * factor)

    def total(self, accumulator: Var) -> Expr:
        """The whole sum of an accumulator, whether or not it is one of those that are carried."""
        carried = self._carried.get(accumulator)
        return accumulator if carried is None else carried + accumulator


def most_steps(axes: Sequence[Axis]) -> int:
    """The most positions that a box can hold at run time."""
    return math.prod(int(axis.bounds[1]) + 1 for axis in axes)


@contextmanager
def summing_loops(
    builder: Builder, axes: Sequence[Axis], sums: Sequence[Var], longest_run: int
) -> Iterator[Carries]:
    """A loop nest over `axes`, whose body adds to the float accumulators `sums`.

    What it yields gives their totals, for use after the loops.
    """
    if not sums or most_steps(axes) <= longest_run:
        with builder.loops(axes):
            yield Carries(builder, (), 1)
        return
    cut = max(place for place in range(len(axes)) if most_steps(axes[place:]) > longest_run)
    outer, axis, inner = axes[:cut], axes[cut], axes[cut + 1 :]
    most = most_steps([axis])
    size = ceil_divide(most, ceil_divide(most, longest_run // most_steps(inner)))
    carries = Carries(builder, sums, most_steps(outer) * ceil_divide(most, size))
    with builder.loops(outer), builder.loop(0, StripMining(axis.extent, size).count) as run:
        start = run * size
        stop = start + clamp(axis.extent - start, 1, size)
        with builder.loop(start, stop, axis), builder.loops(inner):
            yield carries
        # Run-time extents are mostly short, and then the carry would be much of the work.
        is_long = as_index(volume(each.extent for each in axes)) > longest_run
        with nullcontext() if isinstance(is_long, Const) else builder.if_(is_long):
            carries.carry()
