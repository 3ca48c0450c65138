"""One step of a sweep: the writes for a vector of elements, in the best instructions at hand."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from foveal.backends.cpu import permutes
from foveal.backends.cpu.gathers import with_every_other_column, with_word_gathers
from foveal.backends.cpu.halves import with_shuffles_by_halves
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.widening import (
    with_paired_products,
    with_saturating_packs,
    with_saturating_sums,
    with_widening_shuffles,
)
from foveal.backends.lowering.edges import away_from_borders, within_padding
from foveal.backends.lowering.narrowing import narrow
from foveal.backends.lowering.roots import without_compared_roots
from foveal.backends.lowering.vectors import with_whole_loads, with_whole_stores
from foveal.backends.lowering.writes import Writes, emit, expressions_of, transformed
from foveal.core.dtypes import INDEX, INT32, UINT32
from foveal.ir.arithmetic import cast, const, equal, select, shuffle
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Fold, Load, Op
from foveal.ir.intrinsics import DOT_PRODUCTS, all_lanes, lane_bits
from foveal.ir.traverse import find, outside_reductions


def emit_step(builder: Builder, writes: Writes, target: Target, *, is_hot: bool) -> None:
    """A step that `is_hot` is worth a shortcut for when its gathers stay clear of the edges."""
    writes = _in_best_instructions(general := transformed(writes, narrow), target)
    ways: list[tuple[Writes, list[Expr]]] = []
    inside, is_inside = away_from_borders(writes)
    if is_hot and is_inside and not find(Fold, *expressions_of(writes)):
        # A test runs before its shortcut is known to hold, so it may load only what is safe.
        safe = set(find(Load, *expressions_of(writes)))

        def can_test(condition: Expr) -> bool:
            return safe.issuperset(find(Load, condition))

        halving, is_halving = with_every_other_column(away_from_borders(general)[0])
        if is_halving and all(map(can_test, is_halving)):
            ways.append((_in_best_instructions(halving, target), is_inside + is_halving))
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


def _in_best_instructions(writes: Writes, target: Target) -> Writes:
    writes = with_whole_loads(writes)
    for cheaper in (without_compared_roots, with_saturating_sums):
        writes = transformed(writes, cheaper)
    if target.is_x86 and not target.has_mask_registers:
        writes = transformed(writes, with_saturating_packs)
    writes = transformed(writes, lambda expr: with_paired_products(expr, target))
    if target.widens_as_it_shuffles:
        writes = transformed(writes, with_widening_shuffles)
    if target.permutes_halves:
        writes = transformed(with_whole_stores(writes), with_shuffles_by_halves)
    return transformed(writes, lambda expr: permutes.with_tables_in_registers(expr, target))


def _emit_first_that_holds(
    builder: Builder, ways: Sequence[tuple[Writes, list[Expr]]], otherwise: Writes, target: Target
) -> None:
    if not ways:
        _emit_in_lockstep(builder, otherwise)
        return
    writes, conditions = ways[0]
    with builder.if_(_hold_everywhere(conditions, target), is_shortcut=True):
        _emit_in_lockstep(builder, writes)
    with builder.else_():
        _emit_first_that_holds(builder, ways[1:], otherwise, target)


def _hold_everywhere(conditions: Sequence[Expr], target: Target) -> Expr:
    lanes = max(condition.lanes for condition in conditions)
    if target.has_mask_registers or lanes == 1:
        return all_lanes(functools.reduce(Expr.__and__, conditions))
    # Comparisons would each be narrowed to be combined; sign bits need not be.
    signs = functools.reduce(Expr.__or__, map(_negative_unless, conditions))
    while (half := signs.lanes // 2) >= target.lanes(INT32):
        low, high = (shuffle((signs,), tuple(range(at, at + half))) for at in (0, half))
        signs = low | high
    return equal(lane_bits(signs < 0), 0)


def _negative_unless(condition: Expr) -> Expr:
    """For comparisons of indices, which in a vector are natural int32 numbers if they are valid."""
    if isinstance(condition, Op) and condition.lanes > 1 and len(condition.args) == 2:
        kind = condition.name, condition.args[0].dtype
        if kind in {("lt", UINT32), ("le", INDEX), ("eq", INDEX)}:
            left, right = (cast(arg, INT32) for arg in condition.args)
            if condition.name == "eq":
                return (left - right) | (right - left)
            return left | (right - left - (condition.name == "lt"))
    return select(condition, const(0, INT32), -1)


def _emit_in_lockstep(builder: Builder, writes: Writes) -> None:
    values = [write.value for write in writes]
    if len(values) > 1 and not find(Fold, *values):
        for partial_sum in _partial_sums(values):
            builder.let(partial_sum)
    emit(builder, with_whole_stores(writes))


def _partial_sums(values: Sequence[Expr]) -> Iterable[Expr]:
    """In an order in which a sample goes into all its sums at once, and so leaves its register."""
    taps: dict[Expr, int] = {}
    takers: dict[Expr, list[Expr]] = {}
    for node in outside_reductions(*values):
        if isinstance(node, Op) and (node.name == "fma" or node.name in DOT_PRODUCTS):
            taps[node] = taps.get(node.args[-1], 0) + 1
            takers.setdefault(node.args[0], []).append(node)
    ordered: dict[Expr, None] = {}
    for step in sorted(taps, key=taps.__getitem__):
        for taker in takers[step.args[0]]:
            if taker.args[-1] in ordered or taker.args[-1] not in taps:
                ordered[taker] = None
    return ordered
