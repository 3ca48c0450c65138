"""A bound on the least few of many keys, which is found in vectors and without a sort."""

from __future__ import annotations

from collections.abc import Callable

from foveal.backends.cpu.codegen import FIRST_TASK
from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import cast, const, fold_lanes, minimum, select, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index
from foveal.ir.tensor import Tensor

_GROUPS_PER_WANTED_KEY = 4
"""With four, about 15% more keys than are wanted lie within the bound, if their order is random."""


def upper_bound(
    builder: Builder,
    key: Callable[[Expr], Expr],
    length: Expr,
    count: Expr,
    tasks: Extent,
    lanes: int,
) -> Expr:
    """A value that at least `count` of a task's `length` keys do not exceed.

    The keys are dealt out to groups. A value that bounds so many groups' minima bounds as many
    keys. Where most keys are wanted, it is just the highest value of their type.
    """
    dtype = key(as_index(0)).dtype
    vectors = builder.let(minimum(count * _GROUPS_PER_WANTED_KEY // lanes + 1, length // lanes))
    minima = Tensor((tasks * length,), dtype)
    low, high = (builder.variable(const(each, dtype), "bound") for each in dtype.limits)

    def slots(vector: Expr) -> Expr:
        return FIRST_TASK * length + vector * lanes + lane_numbers(lanes)

    with builder.if_(2 * count < vectors * lanes):
        with builder.loop(0, vectors) as vector:
            builder.store(minima, slots(vector), key(vector * lanes + lane_numbers(lanes)))
        dealt = builder.variable(vectors, "dealt")
        with builder.while_(dealt < length // lanes):
            with builder.loop(0, builder.let(minimum(vectors, length // lanes - dealt))) as vector:
                own = key((dealt + vector) * lanes + lane_numbers(lanes))
                builder.store(minima, slots(vector), minimum(minima[slots(vector)], own))
            builder.assign(dealt, dealt + vectors)
        with builder.while_(low < high):
            middle = builder.let((low & high) + ((low ^ high) >> 1))  # Their sum could overflow.
            tally = builder.variable(splat(const(0, INT32), lanes), "tally")
            with builder.loop(0, vectors) as vector:
                builder.assign(tally, tally + cast(minima[slots(vector)] <= middle, INT32))
            within = builder.let(cast(fold_lanes("add", tally), INDEX))
            # Exactly enough moves both ends, which stops the bisection.
            builder.assign(high, select(within >= count, middle, high))
            builder.assign(low, select(within <= count, middle + 1, low))
    return builder.let(high)
