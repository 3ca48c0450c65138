"""Loop peeling: cutting an axis where its tests of position change, as at the edge of a padding.

Within each piece those tests are gone, so its loads are plain and vectorise. Halide calls this loop
partitioning.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from foveal.backends.lowering.loops.writes import Writes, expressions_of, transformed
from foveal.core.dtypes import BOOL, INDEX
from foveal.ir.arithmetic import const, maximum, minimum
from foveal.ir.expr import Axis, Expr, Extent, LoopState, Op, Reduce
from foveal.ir.index import division_parts, known, split, stride, weighted_sum
from foveal.ir.traverse import find, hint_of, hinted, is_border, rewrite, walk

End: TypeAlias = Literal["start", "stop"]
BOTH_ENDS: tuple[End, ...] = ("start", "stop")

MOST_PIECES = 32

WIDEST_MARGIN = 1024
"""How far from an end a test may change its answer, and still be taken for one of an edge."""


@dataclass(frozen=True)
class PeeledRange:
    """A range [start, stop) of an axis, and the writes as they simplify within it."""

    start: Extent
    stop: Extent
    writes: Writes


@dataclass(frozen=True)
class _Test:
    """A node that equals `before` where `step * axis + rest` is negative, and `after` elsewhere."""

    step: int
    rest: Expr
    before: Expr
    after: Expr


def _is_comparison(node: Expr) -> bool:
    return (
        isinstance(node, Op)
        and node.name in ("lt", "le", "min", "max")
        and node.args[0].dtype is INDEX
    )


def tests_position(axis: Axis, writes: Writes) -> bool:
    """Whether the writes compare or clamp an index that depends on `axis`."""
    return any(_is_comparison(node) and axis in node.free for node in walk(*expressions_of(writes)))


def _as_test(node: Expr, axis: Axis) -> _Test | None:
    if not isinstance(node, Op) or axis not in node.free or not _is_comparison(node):
        return None
    left, right = node.args
    # The node takes its first value where this is negative. A tie goes with the unclamped side.
    margin = left - right - (node.name in ("le", "min"))
    outcomes: Collection[Expr] = {"min": (left, right), "max": (right, left)}.get(
        node.name, (const(True, BOOL), const(False, BOOL))
    )
    step = stride(margin, axis)
    if not step:
        return None
    before, after = outcomes
    if step < 0:
        margin, step, before, after = -1 - margin, -step, after, before
    return _Test(step, margin - axis * step, before, after)


def peel(axis: Axis, writes: Writes) -> list[PeeledRange]:
    """Ranges that cover an axis of known extent, in order. Tests may remain in narrow ones.

    A 3-tap filter over 100 padded elements gives [0, 1), [1, 99) and [99, 100).
    """
    if not tests_position(axis, writes):
        return [PeeledRange(0, known(axis.extent), writes)]
    found: list[PeeledRange] = []
    for piece in _pieces_in_order(axis, writes):
        found.append(piece)
        if len(found) > MOST_PIECES:
            return [PeeledRange(0, known(axis.extent), writes)]
    return found


def _pieces_in_order(axis: Axis, writes: Writes) -> Iterator[PeeledRange]:
    start, extent = 0, known(axis.extent)
    while start < extent:
        piece = _piece_from(start, extent, axis, writes)
        yield piece
        start = known(piece.stop)


def _piece_from(start: int, extent: int, axis: Axis, writes: Writes) -> PeeledRange:
    stops = [extent]

    def decided(node: Expr) -> Expr | None:
        test = _as_test(node, axis)
        if test is None:
            return None
        since, until = (-(int(limit) // test.step) for limit in test.rest.bounds)
        if start >= since:
            return test.after
        stops.append(until if start < until else since)
        return test.before if start < until else None

    simpler = transformed(writes, lambda expr: rewrite(expr, decided))
    return PeeledRange(start, min(stops), simpler)


def interior(
    axis: Axis, writes: Writes, inner_axes: Sequence[Axis], clear_of: Collection[End] = BOTH_ENDS
) -> PeeledRange:
    """The range of an axis of run-time extent that is clear of both its ends, or of one.

    It may be empty, or reach beyond the axis.
    """
    reductions = find(Reduce, *expressions_of(writes))
    inner = {*inner_axes, *(each for reduction in reductions for each in reduction.axes)}
    starts: list[Extent] = [0]
    stops: list[Extent] = [axis.extent]

    def extremes(index: Expr) -> tuple[Expr, Expr] | None:
        """The least and greatest of `index` over the inner axes."""
        terms = split(index)[0].items()
        varying = weighted_sum((t, w) for t, w in terms if not t.free.isdisjoint(inner))
        low, high = map(int, varying.bounds)
        if high - low > WIDEST_MARGIN or any(isinstance(var, LoopState) for var in index.free):
            return None
        return index - varying + low, index - varying + high

    def at_least_zero(step: int, rest: Expr) -> None:
        """Narrows the interior to where `step * axis + rest` is not negative."""
        if step > 0:
            starts.append(-(rest // step))
        else:
            stops.append(rest // -step + 1)

    def inside_border(node: Op) -> Expr | None:
        position, extent = node.args
        # `x // n + d` is inside exactly when `x + n * d` is inside an axis n times as long.
        for term, weight in split(position)[0].items():
            if weight == 1 and axis in term.free and (parts := division_parts(term, "div")):
                position, extent = parts[0] + (position - term) * parts[1], extent * parts[1]
        step = stride(position, axis)
        if not step or not (rest := extremes(position - axis * step)):
            return None
        at_least_zero(step, rest[0])
        at_least_zero(-step, extent - 1 - rest[1])
        return node.args[0]

    def decided(node: Expr) -> Expr | None:
        if is_border(node) and axis in node.free:
            return inside_border(node) if clear_of == BOTH_ENDS else None
        test = _as_test(node, axis)
        if not test or not (rest := extremes(test.rest)):
            return None
        from_end = rest[1] + test.step * axis.extent
        is_fixed = None not in map(hint_of, from_end.free)
        is_constant = -WIDEST_MARGIN <= rest[0].bounds[0] == rest[0].bounds[1]
        # The padding before a strided window can depend on the extent.
        if is_constant or (is_fixed and hinted(-rest[0]) < min(hinted(from_end), WIDEST_MARGIN)):
            if "start" not in clear_of:
                return None
            at_least_zero(test.step, rest[0])
            return test.after
        if is_fixed and "stop" in clear_of and hinted(from_end) <= WIDEST_MARGIN:
            at_least_zero(-test.step, -1 - rest[1])
            return test.before
        return None

    simpler = transformed(writes, lambda expr: rewrite(expr, decided))
    return PeeledRange(functools.reduce(maximum, starts), functools.reduce(minimum, stops), simpler)
