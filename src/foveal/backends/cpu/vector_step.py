"""One step of a sweep: the writes for a vector of elements, and the shortcuts tried first."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from foveal.backends.cpu import permutes
from foveal.backends.cpu.gathers import with_every_other_column, with_word_gathers
from foveal.backends.cpu.lockstep import emit_in_lockstep
from foveal.backends.cpu.peepholes import in_best_instructions
from foveal.backends.cpu.target import Target
from foveal.backends.lowering.borders import away_from_borders, within_padding
from foveal.backends.lowering.narrowing import narrow
from foveal.backends.lowering.writes import Writes, expressions_of, transformed
from foveal.core.dtypes import INDEX, INT32, UINT32
from foveal.ir.arithmetic import cast, const, equal, minimum, select, split_lanes
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Fold, Load, Op
from foveal.ir.index import split, weighted_sum
from foveal.ir.intrinsics import all_lanes, lane_bits
from foveal.ir.traverse import find, is_op


def emit_step(builder: Builder, writes: Writes, target: Target, *, is_hot: bool) -> None:
    """A step that `is_hot` is worth a shortcut for when its gathers stay clear of the edges."""
    writes = in_best_instructions(general := transformed(writes, narrow), target)
    ways: list[tuple[Writes, list[Expr]]] = []
    inside, is_inside = away_from_borders(writes)
    if is_hot and is_inside and not find(Fold, *expressions_of(writes)):
        # A test runs before its shortcut is known to hold, so it may load only what is safe.
        safe = set(find(Load, *expressions_of(writes)))

        def can_test(condition: Expr) -> bool:
            return safe.issuperset(find(Load, condition))

        halving, is_halving = with_every_other_column(away_from_borders(general)[0])
        if is_halving and all(map(can_test, is_halving)):
            ways.append((in_best_instructions(halving, target), is_inside + is_halving))
        nearby, is_nearby = permutes.with_nearby_columns(inside)
        if is_nearby and target.permutes_bytes and all(map(can_test, is_nearby)):
            ways.append((nearby, is_inside + is_nearby))

        def assume(condition: Expr) -> bool:
            if is_testable := can_test(condition):
                is_inside.append(condition)
            return is_testable

        ways.append((with_word_gathers(inside, target, assume), is_inside))
        outside, is_outside = within_padding(writes)
        if is_outside:
            ways.append((with_word_gathers(outside, target), is_outside))
    _emit_first_that_holds(builder, ways, with_word_gathers(writes, target), target)


def _emit_first_that_holds(
    builder: Builder, ways: Sequence[tuple[Writes, list[Expr]]], otherwise: Writes, target: Target
) -> None:
    if not ways:
        emit_in_lockstep(builder, otherwise)
        return
    writes, conditions = ways[0]
    with builder.if_(_hold_everywhere(conditions, target), is_shortcut=True):
        emit_in_lockstep(builder, writes)
    with builder.else_():
        _emit_first_that_holds(builder, ways[1:], otherwise, target)


def _hold_everywhere(conditions: Sequence[Expr], target: Target) -> Expr:
    lanes, conditions = max(each.lanes for each in conditions), _with_limits_joined(conditions)
    if target.has_mask_registers or lanes == 1:
        return all_lanes(functools.reduce(Expr.__and__, conditions))
    # Comparisons would each be narrowed to be combined; sign bits need not be.
    signs = functools.reduce(Expr.__or__, map(_negative_unless, conditions))
    while (half := signs.lanes // 2) >= target.lanes(INT32):
        low, high = split_lanes(signs, half)
        signs = low | high
    return equal(lane_bits(signs < 0), 0)


def _with_limits_joined(conditions: Sequence[Expr]) -> list[Expr]:
    """Offsets that differ by the same in every lane, as those of two rows do, share one test."""
    limits: dict[Expr, Expr] = {}
    others = []
    for condition in conditions:
        if is_op(condition, "le") and condition.lanes > 1 and condition.args[0].dtype is INDEX:
            terms, _ = split(offsets := condition.args[0])
            varying = weighted_sum((term, w) for term, w in terms.items() if term.lanes > 1)
            limit = condition.args[1] - (offsets - varying)
            limits[varying] = minimum(limits.get(varying, limit), limit)
        else:
            others.append(condition)
    return [*others, *(varying <= limit for varying, limit in limits.items())]


def _negative_unless(condition: Expr) -> Expr:
    """For comparisons of indices, which in a vector are int32 numbers if they are valid."""
    if isinstance(condition, Op) and condition.lanes > 1 and len(condition.args) == 2:
        kind = condition.name, condition.args[0].dtype
        if kind in {("lt", UINT32), ("le", INDEX), ("eq", INDEX)}:
            left, right = (cast(arg, INT32) for arg in condition.args)
            if condition.name == "eq":
                return (left - right) | (right - left)
            return right - left if condition.name == "le" else left | (right - 1 - left)
    return select(condition, const(0, INT32), -1)
