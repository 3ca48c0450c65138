"""Heapsort of one line of keys, which stops once the wanted number of indices is found."""

from __future__ import annotations

from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import cast, equal, minimum, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.index import as_index
from foveal.ir.primitives import ArgSort
from foveal.ir.tensor import Tensor, load


def sort_line(builder: Builder, ordering: ArgSort, line: Expr) -> None:
    """Emits the sort of one line of an `ArgSort`."""
    (keys,) = ordering.sources
    length, count = as_index(keys.shape[-1]), as_index(ordering.shape[-1])
    heaps, start = Tensor((keys.size,), INT32), line * length

    def entry(place: Expr) -> Expr:
        return builder.let(cast(heaps[start + place], INDEX))

    def precedes(index: Expr, other: Expr) -> Expr:
        own, theirs = (builder.let(load(keys, (start + each,))) for each in (index, other))
        return (own < theirs) | equal(own, theirs) & (index < other)

    def sift_down(index: Expr, top: Expr, size: Expr) -> None:
        """Puts `index` at the place `top`, or as far below it as keeps the heap in order."""
        hole, end = builder.variable(top, "hole"), builder.variable(size // 2, "end")
        with builder.while_(hole < end):
            places = builder.let(2 * hole + 1), builder.let(minimum(2 * hole + 2, size - 1))
            left, right = map(entry, places)
            is_left = builder.let(precedes(left, right))
            child = builder.let(select(is_left, left, right))
            with builder.if_(precedes(child, index)):
                builder.store(heaps, start + hole, child)
                builder.assign(hole, select(is_left, *places))
            with builder.else_():
                builder.assign(end, 0)
        builder.store(heaps, start + hole, index)

    with builder.loop(0, length) as step:
        sift_down(length - 1 - step, length - 1 - step, length)
    with builder.loop(0, count) as rank:
        builder.store(ordering, line * count + rank, entry(as_index(0)))
        last = builder.let(length - 1 - rank)
        sift_down(entry(last), as_index(0), last)
