"""Cuts an axis where its tests of position change their answers, as at the edge of a padding.

Within each piece those tests are gone, so its loads are plain and vectorise.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from foveal.backends.lowering.writes import Writes, expressions_of, transformed
from foveal.core.dtypes import BOOL, INDEX, UINT32
from foveal.ir.arithmetic import cast, const, maximum, minimum
from foveal.ir.expr import Axis, Const, Dimension, Expr, Extent, Load, Op, Reduce, State
from foveal.ir.index import as_index, division_parts, known, split, stride, weighted_sum
from foveal.ir.operations import BORDERS
from foveal.ir.traverse import (
    find,
    likely,
    loop_variables,
    outside_reductions,
    replace,
    rewrite,
    substitute,
    walk,
)

MOST_PIECES = 12

WIDEST_MARGIN = 1024
"""A test that changes its answer further than this from both ends is not about an edge."""


@dataclass(frozen=True)
class Piece:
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
    return any(_is_comparison(node) and axis in node.free for node in walk(*expressions_of(writes)))


def _as_test(node: Expr, axis: Axis) -> _Test | None:
    if not isinstance(node, Op) or axis not in node.free or not _is_comparison(node):
        return None
    left, right = node.args
    # The node takes its first value exactly where this is negative.
    margin = left - right - (node.name == "le")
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


def pieces(axis: Axis, writes: Writes) -> list[Piece]:
    """Pieces that cover the axis in order. Tests may remain in the narrow ones between others."""
    found: list[Piece] = []
    for piece in _sweep(axis, writes):
        found.append(piece)
        if len(found) > MOST_PIECES:
            return [Piece(0, known(axis.extent), writes)]
    return found


def _sweep(axis: Axis, writes: Writes) -> Iterator[Piece]:
    start, extent = 0, known(axis.extent)
    while start < extent:
        piece = _piece_from(start, extent, axis, writes)
        yield piece
        start = known(piece.stop)


def _piece_from(start: int, extent: int, axis: Axis, writes: Writes) -> Piece:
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
    return Piece(start, min(stops), simpler)


def interior(axis: Axis, writes: Writes, inner_axes: Sequence[Axis]) -> Piece:
    """The stretch of an axis of run-time extent that is clear of both its ends.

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
        if high - low > WIDEST_MARGIN or any(isinstance(var, State) for var in index.free):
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
        if isinstance(node, Op) and node.name in BORDERS and axis in node.free:
            return inside_border(node)
        test = _as_test(node, axis)
        if not test or not (rest := extremes(test.rest)):
            return None
        if -WIDEST_MARGIN <= rest[0].bounds[0] == rest[0].bounds[1]:
            at_least_zero(test.step, rest[0])
            return test.after
        from_end = rest[1] + test.step * axis.extent
        is_fixed = all(isinstance(var, Dimension) for var in from_end.free)
        if is_fixed and likely(from_end) <= WIDEST_MARGIN:
            at_least_zero(-test.step, -1 - rest[1])
            return test.before
        return None

    simpler = transformed(writes, lambda expr: rewrite(expr, decided))
    return Piece(functools.reduce(maximum, starts), functools.reduce(minimum, stops), simpler)


def wholly_outside(
    axis: Axis, writes: Writes, first: Expr, end: Expr, *, is_after: bool
) -> tuple[Writes, Expr] | None:
    """For writes with one border rule: them without it, and when that is right for [first, end)."""
    rules = [n for n in find(Op, *expressions_of(writes)) if n.name in BORDERS and axis in n.free]
    if len(rules) != 1 or loop_variables(rules[0]) != {axis} or stride(rules[0].args[0], axis) != 1:
        return None
    (rule,) = rules
    position, extent = rule.args
    beyond = position - extent if is_after else -1 - position
    inwards: dict[str, Extent] = {
        "replicate": 0,
        "reflect": beyond,
        "reflect101": beyond + 1,
        "wrap": extent - 1 - beyond,
    }
    source = as_index(extent - 1 - inwards[rule.name] if is_after else inwards[rule.name])
    low, high = (
        substitute(beyond, {axis: at}) for at in (first, end - 1)[:: 1 if is_after else -1]
    )
    return transformed(writes, lambda e: replace(e, {rule: source})), (low >= 0) & (
        high + 1 < extent
    )


def away_from_borders(writes: Writes) -> tuple[Writes, list[Expr]]:
    """The writes without the border rules of computed positions, and when that is right."""
    shifts: dict[tuple[Expr, Expr], list[int]] = {}
    plain: dict[Expr, Expr] = {}
    for node in outside_reductions(*expressions_of(writes)):
        if isinstance(node, Op) and node.name in BORDERS and node.lanes > 1:
            terms, shift = split(node.args[0])
            if plain.keys().isdisjoint(walk(node.args[0])):
                shifts.setdefault((weighted_sum(terms.items()), node.args[1]), []).append(shift)
                plain[node] = node.args[0]
    conditions = [
        is_below(position + min(taps), maximum(extent - (max(taps) - min(taps)), 0))
        for (position, extent), taps in shifts.items()
    ]
    return transformed(writes, lambda expr: replace(expr, plain)), conditions


def _paddings(writes: Writes) -> list[Op]:
    """The choices between a sample, where a test passes, and a constant."""
    choices = (node for node in find(Op, *expressions_of(writes)) if node.name == "select")
    return [choice for choice in choices if isinstance(choice.args[2], Const)]


def within_padding(writes: Writes) -> tuple[Writes, list[Expr]]:
    """The writes for when no lane has a sample to read, as beside a warped image, and when."""
    failed: dict[Expr, Expr] = {
        test: const(False, BOOL)
        for test, sample, _ in (each.args for each in _paddings(writes))
        if isinstance(sample, Load) and test.lanes > 1 and sample not in walk(test)
    }
    if not failed:
        return writes, []
    is_needed = functools.reduce(Expr.__or__, failed)
    return transformed(writes, lambda expr: replace(expr, failed)), [~is_needed]


def away_from_padding(writes: Writes, axes: Collection[Axis]) -> tuple[Writes, Expr]:
    """The writes without the tests of position that `axes` leave alone, and when that is right."""
    passed: dict[Expr, Expr] = {
        test: const(True, BOOL)
        for test in (each.args[0] for each in _paddings(writes))
        if test.free.isdisjoint(axes) and not find(Load, test)
    }
    is_clear = functools.reduce(Expr.__and__, passed) if passed else const(True, BOOL)
    return transformed(writes, lambda expr: replace(expr, passed)), is_clear


def is_below(index: Expr, limit: Extent) -> Expr:
    """Whether `index` is in [0, limit), by one comparison: a negative one wraps to a large one."""
    return cast(index, UINT32) < cast(limit, UINT32)
