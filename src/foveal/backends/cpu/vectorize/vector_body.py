"""The body of a vector loop: its writes in their best instructions, and its fast paths.

Integers are first narrowed to the fewest bits that their ranges allow, and then the peepholes run.
A hot body that reads at computed places tests each vector for these fast paths, in order:

1. No lane is near a border, and the columns lie at every other pixel, so loads are strided.
2. No lane is near a border, and the columns lie close together, so bytes are permuted.
3. No lane is near a border, so gathers need no clamps.
4. No lane is inside the image at all, so the padding is the result.

Any other hot body has one fast path at most, in which all that is marked `likely` is true.
"""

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
from foveal.backends.cpu.vectorize.lookahead import VECTORS_AHEAD, Lookahead, computes_offsets
from foveal.backends.lowering.loops.axes import StripMining
from foveal.backends.lowering.loops.borders import away_from_borders, within_padding
from foveal.backends.lowering.loops.vectors import varying_part
from foveal.backends.lowering.loops.writes import Writes, emit, expressions_of, transformed
from foveal.backends.lowering.rewrites.narrowing import narrow
from foveal.core.dtypes import BOOL, INDEX, INT32, UINT32
from foveal.ir.arithmetic import cast, const, equal, minimum, select, split_lanes
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Load, LoopExpr, Op
from foveal.ir.intrinsics import LIKELY, all_lanes, lane_bits
from foveal.ir.traverse import find, is_op, replace, walk


class _FastPath(NamedTuple):
    """Cheaper writes, and the test under which they give the same results."""

    writes: Writes
    test: Expr


def emit_body(builder: Builder, writes: Writes, target: Target, *, is_hot: bool) -> None:
    """Emits the writes for one vector. Only a body that `is_hot` is worth its fast paths."""
    _emit_first_that_holds(builder, *_paths(writes, target, is_hot))


def emit_hot_loop(
    builder: Builder, writes: Writes, target: Target, count: Expr, place: Callable[[Expr], None]
) -> None:
    """Emits a loop of `count` hot bodies, with prefetches and, if it gathers, a `Lookahead`.

    `place` is given an iteration's number, and defines the variables of `writes` for it.
    """
    fast_paths, otherwise = _paths(writes, target, is_hot=True)
    otherwise = with_next_rows_fetched(otherwise)
    # Where bytes can be permuted, the first fast path usually holds, and leaves nothing to gather.
    expected = fast_paths[:1] if target.permutes_bytes else fast_paths
    if not (slow := next((each for each in expected if computes_offsets(each.writes)), None)):
        with builder.loop(0, count) as number:
            place(number)
            _emit_first_that_holds(builder, fast_paths, otherwise)
        return
    ahead = Lookahead(builder, *slow, set(find(Load, *expressions_of(otherwise))))
    prepared = [_FastPath(ahead.writes, ahead.test) if s is slow else s for s in fast_paths]
    with builder.loop(0, StripMining(count, VECTORS_AHEAD).count) as run:
        length = builder.let(minimum(count - run * VECTORS_AHEAD, VECTORS_AHEAD))
        with builder.loop(0, length, ahead.iteration):
            place(run * VECTORS_AHEAD + ahead.iteration)
            emit(builder, ahead.early)
        with builder.loop(0, length, ahead.iteration):
            place(run * VECTORS_AHEAD + ahead.iteration)
            _emit_first_that_holds(builder, prepared, otherwise)


def _paths(writes: Writes, target: Target, is_hot: bool) -> tuple[list[_FastPath], Writes]:
    """The fast paths in the order to try them, and the writes for when none holds."""
    writes = in_best_instructions(general := transformed(writes, narrow), target)
    paths: list[tuple[Writes, list[Expr]]] = []
    inside, is_inside = away_from_borders(writes)
    if is_hot and is_inside and not find(LoopExpr, *expressions_of(writes)):
        # A test runs before its fast path is known to hold, so it may load only what is safe.
        safe = set(find(Load, *expressions_of(writes)))

        def can_test(condition: Expr) -> bool:
            return safe.issuperset(find(Load, condition))

        halving, is_halving = with_every_other_column(away_from_borders(general)[0])
        if is_halving and all(map(can_test, is_halving)):
            paths.append((in_best_instructions(halving, target), is_inside + is_halving))
        nearby, is_nearby = permutes.with_nearby_columns(inside)
        if is_nearby and target.permutes_bytes and all(map(can_test, is_nearby)):
            paths.append((nearby, is_inside + is_nearby))

        def assume(condition: Expr) -> bool:
            if is_testable := can_test(condition):
                is_inside.append(condition)
            return is_testable

        paths.append((with_word_gathers(inside, target, assume), is_inside))
        outside, is_outside = within_padding(writes)
        if is_outside:
            paths.append((with_word_gathers(outside, target), is_outside))
    elif is_hot and (marks := _likely_conditions(writes)):
        assumed = dict.fromkeys(marks, const(True, BOOL))
        usual = transformed(writes, lambda expr: replace(expr, assumed))
        paths.append((with_word_gathers(usual, target), [mark.args[0] for mark in marks]))
    fast_paths = [_FastPath(each, _hold_everywhere(tests, target)) for each, tests in paths]
    return fast_paths, with_word_gathers(writes, target)


def _likely_conditions(writes: Writes) -> list[Expr]:
    """The marked conditions that can be tested first: none, if the writes have loops."""
    nodes = walk(*expressions_of(writes))
    marks = [node for node in nodes if is_op(node, LIKELY)]
    return [] if marks and any(isinstance(node, LoopExpr) for node in nodes) else marks


def _emit_first_that_holds(
    builder: Builder, fast_paths: Sequence[_FastPath], otherwise: Writes
) -> None:
    if not fast_paths:
        emit_in_lockstep(builder, otherwise)
        return
    with builder.if_(fast_paths[0].test, is_fast_path=True):
        emit_in_lockstep(builder, fast_paths[0].writes)
    with builder.else_():
        _emit_first_that_holds(builder, fast_paths[1:], otherwise)


def _hold_everywhere(conditions: Sequence[Expr], target: Target) -> Expr:
    """A scalar test of whether all the conditions hold in every lane."""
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
    """The conditions, with one test for offsets that differ by the same in every lane."""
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
    """An int32 that is negative where the condition fails.

    Comparisons of indices become subtractions, since a valid index in a vector is an int32.
    """
    if isinstance(condition, Op) and condition.lanes > 1 and len(condition.args) == 2:
        kind = condition.name, condition.args[0].dtype
        if kind in {("lt", UINT32), ("le", INDEX), ("eq", INDEX)}:
            left, right = (cast(arg, INT32) for arg in condition.args)
            if condition.name == "eq":
                return (left - right) | (right - left)
            return right - left if condition.name == "le" else left | (right - 1 - left)
    return select(condition, const(0, INT32), -1)
