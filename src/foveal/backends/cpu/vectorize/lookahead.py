"""Works out where a run of vectors will gather, in a loop of its own before theirs.

A gather takes its offsets from memory one at a time. Just after a vector has stored them, those
loads wait, and hold up all that follows. Stored a run earlier, they cost no more than any load.
"""

from __future__ import annotations

from collections.abc import Collection

from foveal.backends.cpu.isel.gathers import in_order, listed_offsets
from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.backends.lowering.loops.vectors import is_gather, varying_part
from foveal.backends.lowering.loops.writes import Write, Writes, expressions_of, transformed
from foveal.core.dtypes import BOOL, INDEX, INT32, UINT8
from foveal.ir.arithmetic import cast
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Load, Op
from foveal.ir.tensor import load
from foveal.ir.traverse import find, replace, walk

VECTORS_AHEAD = 32


def computes_offsets(writes: Writes) -> bool:
    """Whether some gather's offsets are computed, and not simply loaded from a table."""
    return any(listed_offsets(each) is None for each in _offsets_of_gathers(writes))


def _offsets_of_gathers(writes: Writes) -> list[Expr]:
    gathers = filter(is_gather, walk(*expressions_of(writes)))
    return [in_order(each.args[0])[0] for each in gathers]


class Lookahead:
    """A fast path, divided at its gathers between two loops over `iteration`.

    The first does the `early` writes, which store what it can work out from `safe` loads. The
    second does `writes` under `test`, which both read that back.
    """

    def __init__(
        self, builder: Builder, writes: Writes, test: Expr, safe: Collection[Load]
    ) -> None:
        self.iteration = Axis(VECTORS_AHEAD)
        self.early: list[Write] = []
        self._builder = builder
        nodes, late = list(walk(*expressions_of(writes))), set[Expr]()
        for node in nodes:
            is_held_up = isinstance(node, Load) and (node not in safe or is_gather(node))
            if is_held_up or not late.isdisjoint(node.args):
                late.add(node)
        handed_over = self._offsets([e for e in _offsets_of_gathers(writes) if e not in late])
        for node in nodes:
            if node in late and not isinstance(node, Load):
                costly = (arg for arg in node.args if arg not in late and _is_worth_storing(arg))
                handed_over.update((e, self._stored(e)) for e in costly if e not in handed_over)
        self.writes = transformed(writes, lambda expr: replace(expr, handed_over))
        self.test = cast(self._stored(cast(test, UINT8)), BOOL)

    def _offsets(self, offsets: list[Expr]) -> dict[Expr, Expr]:
        """A stored form of each of the offsets. Those a uniform distance apart share one."""
        firsts: dict[Expr, Expr] = {}
        shared = {each: firsts.setdefault(varying_part(each), each) for each in offsets}
        stored = {first: cast(self._stored(cast(first, INT32)), INDEX) for first in firsts.values()}
        return {each: stored[first] + (each - first) for each, first in shared.items()}

    def _stored(self, value: Expr) -> Expr:
        """Adds an early write of the value, and returns the load that reads it back."""
        room = self._builder.allocate(VECTORS_AHEAD * value.lanes, value.dtype)
        offset = self.iteration * value.lanes + lane_numbers(value.lanes)
        self.early.append(Write(room, offset, value))
        return load(room, (offset,))


def _is_worth_storing(value: Expr) -> bool:
    """Whether the value takes vector work in floats, as the fraction between two samples does."""
    is_data = value.lanes > 1 and value.dtype not in (BOOL, INDEX)
    return is_data and any(node.lanes > 1 and node.dtype.is_float for node in find(Op, value))
