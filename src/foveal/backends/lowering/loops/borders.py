"""Fast paths: writes without their border rules or padding, each with the test for taking it."""

from __future__ import annotations

import functools
from collections.abc import Collection

from foveal.backends.lowering.loops.writes import Writes, expressions_of, transformed
from foveal.core.dtypes import BOOL, UINT32
from foveal.ir.arithmetic import cast, const, maximum
from foveal.ir.expr import Axis, Const, Expr, Extent, Load, Op
from foveal.ir.index import as_index, split, stride, weighted_sum
from foveal.ir.traverse import (
    find,
    is_border,
    loop_variables,
    outside_reductions,
    replace,
    substitute,
    walk,
)


def wholly_outside(
    axis: Axis, writes: Writes, first: Expr, end: Expr, *, is_after: bool
) -> tuple[Writes, Expr] | None:
    """The writes for when [first, end) lies beyond one edge of the image, and the test for that.

    `None` unless they have exactly one border rule along `axis`, with a stride of one.
    """
    rules = [n for n in find(Op, *expressions_of(writes)) if is_border(n) and axis in n.free]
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
    is_outside = low >= 0 if rule.name == "replicate" else (low >= 0) & (high + 1 < extent)
    return transformed(writes, lambda expr: replace(expr, {rule: source})), is_outside


def away_from_borders(writes: Writes) -> tuple[Writes, list[Expr]]:
    """The writes for when no lane's computed position is near a border, and the tests for that."""
    shifts: dict[tuple[Expr, Expr], list[int]] = {}
    plain: dict[Expr, Expr] = {}
    for node in outside_reductions(*expressions_of(writes)):
        if is_border(node) and node.lanes > 1:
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
    """The `select`s that choose a sample where a test passes, and otherwise a constant."""
    choices = (node for node in find(Op, *expressions_of(writes)) if node.name == "select")
    return [choice for choice in choices if isinstance(choice.args[2], Const)]


def within_padding(writes: Writes) -> tuple[Writes, list[Expr]]:
    """The writes for when no lane has a sample, as beside a warped image, and the test for that."""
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
    """The writes without the padding tests that are invariant along `axes`, and those tests."""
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
