"""One step of a sweep: the writes for a vector of elements, and the shortcuts tried first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from foveal.backends.cpu.isel.gathers import with_every_other_column, with_word_gathers
from foveal.backends.cpu.isel.peepholes import in_best_instructions
from foveal.backends.cpu.isel.prefetching import with_next_rows_fetched
from foveal.backends.cpu.isel.x86 import permutes
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.vectorize.lockstep import emit_in_lockstep
from foveal.backends.cpu.vectorize.lookahead import STEPS_AHEAD, Lookahead, computes_offsets
from foveal.backends.lowering.loops.axes import Blocks
from foveal.backends.lowering.loops.borders import away_from_borders, within_padding
from foveal.backends.lowering.loops.vectors import varying_part
from foveal.backends.lowering.loops.writes import Writes, emit, expressions_of, transformed
from foveal.backends.lowering.rewrites.narrowing import narrow
from foveal.core.dtypes import INDEX, INT32, UINT32
from foveal.ir.arithmetic import cast, const, equal, minimum, select, split_lanes
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Load, LoopExpr, Op
from foveal.ir.intrinsics import all_lanes, lane_bits
from foveal.ir.traverse import find, is_op


class _Shortcut(NamedTuple):
    writes: Writes
    test: Expr


def emit_step(builder: Builder, writes: Writes, target: Target, *, is_hot: bool) -> None:
    """A step that `is_hot` is worth a shortcut for when its gathers stay clear of the edges."""
    _emit_first_that_holds(builder, *_ways(writes, target, is_hot))


def emit_hot_steps(
    builder: Builder, writes: Writes, target: Target, count: Expr, place: Callable[[Expr], None]
) -> None:
    """A loop of them. `place` defines the variables of `writes` for the step of a number."""
    shortcuts, otherwise = _ways(writes, target, is_hot=True)
    otherwise = with_next_rows_fetched(otherwise)
    # Where bytes can be permuted, the first shortcut usually holds, and leaves nothing to gather.
    likely = shortcuts[:1] if target.permutes_bytes else shortcuts
    if not (slow := next((each for each in likely if computes_offsets(each.writes)), None)):
        with builder.loop(0, count) as number:
            place(number)
            _emit_first_that_holds(builder, shortcuts, otherwise)
        return
    ahead = Lookahead(builder, *slow, set(find(Load, *expressions_of(otherwise))))
    prepared = [_Shortcut(ahead.writes, ahead.test) if s is slow else s for s in shortcuts]
    with builder.loop(0, Blocks(count, STEPS_AHEAD).count) as run:
        length = builder.let(minimum(count - run * STEPS_AHEAD, STEPS_AHEAD))
        with builder.loop(0, length, ahead.step):
            place(run * STEPS_AHEAD + ahead.step)
            emit(builder, ahead.early)
        with builder.loop(0, length, ahead.step):
            place(run * STEPS_AHEAD + ahead.step)
            _emit_first_that_holds(builder, prepared, otherwise)


def _ways(writes: Writes, target: Target, is_hot: bool) -> tuple[list[_Shortcut], Writes]:
    """The shortcuts in the order to try them, and the writes for when none holds."""
    writes = in_best_instructions(general := transformed(writes, narrow), target)
    ways: list[tuple[Writes, list[Expr]]] = []
    inside, is_inside = away_from_borders(writes)
    if is_hot and is_inside and not find(LoopExpr, *expressions_of(writes)):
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
    shortcuts = [_Shortcut(each, _hold_everywhere(tests, target)) for each, tests in ways]
    return shortcuts, with_word_gathers(writes, target)


def _emit_first_that_holds(
    builder: Builder, shortcuts: Sequence[_Shortcut], otherwise: Writes
) -> None:
    if not shortcuts:
        emit_in_lockstep(builder, otherwise)
        return
    with builder.if_(shortcuts[0].test, is_shortcut=True):
        emit_in_lockstep(builder, shortcuts[0].writes)
    with builder.else_():
        _emit_first_that_holds(builder, shortcuts[1:], otherwise)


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
            varying = varying_part(offsets := condition.args[0])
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
