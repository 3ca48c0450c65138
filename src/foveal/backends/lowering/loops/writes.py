"""Writes: what one iteration of a loop nest stores, and the statements that store it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from foveal.backends.lowering.loops.summation import most_steps, summing_loops
from foveal.backends.lowering.stages import at_pixel, flatten, store_address
from foveal.core.dtypes import BOOL
from foveal.ir import intrinsics
from foveal.ir.arithmetic import fold_lanes, multiply_add, op, select, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Const, Expr, Extent, Op, Reduce, WhileExpr
from foveal.ir.index import known
from foveal.ir.operations import Operation, declare
from foveal.ir.tensor import LONGEST_PLAIN_SUM, Stage, Tensor, neutral
from foveal.ir.traverse import (
    Variable,
    outside_reductions,
    replace_all,
    rewrite,
    substitute,
    substitute_all,
)

_BUNDLE = declare(Operation("bundle", (), BOOL))
"""Expressions side by side, so that one walk visits what they share once. No kernel holds it."""


class Write(NamedTuple):
    """A store that has no loops yet: `tensor[offset] = value`, in terms of free axes.

    A template schedules it by substituting for those axes, and then passes it to `emit`.
    """

    tensor: Tensor
    offset: Expr
    value: Expr


Writes: TypeAlias = Sequence[Write]


def write_of(stage: Stage, value: Expr, position: Sequence[Expr] | None = None) -> Write:
    """The write of `value` to a stage's element: at its own axes, or at a pixel's `position`."""
    indices = at_pixel(stage, position) if position else stage.position
    return Write(*store_address(stage, indices), flatten(value))


def expressions_of(writes: Writes) -> list[Expr]:
    """The offset and the value of each write."""
    return [expr for write in writes for expr in (write.offset, write.value)]


def transformed(writes: Writes, transform: Callable[[Expr], Expr]) -> list[Write]:
    """The writes after a `transform` of their offsets and values, which it is given as a bundle."""
    return _with_expressions(writes, transform(Op(_BUNDLE, (*expressions_of(writes),), BOOL)).args)


def _with_expressions(writes: Writes, exprs: Sequence[Expr]) -> list[Write]:
    return list(map(Write, [each.tensor for each in writes], exprs[::2], exprs[1::2]))


def substitute_writes(writes: Writes, values: Mapping[Variable, Extent]) -> list[Write]:
    """The writes with `values` substituted for variables, which is how loops are transformed.

    `{x: 8 * block + Ramp(8)}` strip-mines `x` and vectorises its inner part.
    """
    return _with_expressions(writes, substitute_all(expressions_of(writes), values))


def points(axes: Sequence[Axis]) -> list[dict[Axis, int]]:
    """Every position in a box of known extents, in row-major order."""
    ranges = [range(known(axis.extent)) for axis in axes]
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*ranges)]


def unrolled(writes: Writes, *axes: Axis) -> list[Write]:
    """A copy of the writes for each position along `axes`, in row-major order."""
    copies = list(writes)
    for axis in reversed(axes):
        copies = [each for point in points([axis]) for each in substitute_writes(copies, point)]
    return copies


def accumulate(kind: str, total: Expr, term: Expr) -> Expr:
    """One step of a reduction, as a single instruction where machines have one."""
    if kind == "add" and isinstance(term, Op):
        if term.name == "mul" and term.dtype.is_float:
            return multiply_add(term.args[0], term.args[1], total)
        if dot := intrinsics.DOT_PRODUCTS.get(term.name):
            return dot(term.args[0], term.args[1], accumulate(kind, total, term.args[2]))
    return op(kind, total, term)


def unroll_reductions(expr: Expr, longest: int) -> Expr:
    """Unrolls each short reduction, so that neighbouring results can share their loads."""

    def unrolled_reduction(node: Expr) -> Expr | None:
        if not isinstance(node, Reduce):
            return None
        if most_steps(node.axes) > longest or any(isinstance(a.extent, Expr) for a in node.axes):
            return None
        terms = [substitute(node.term, point) for point in points(node.axes)]
        is_neutral = isinstance(node.initial, Const) and node.initial is neutral(
            node.kind, node.dtype
        )
        total = terms.pop(0) if is_neutral and terms else node.initial
        for term in terms:
            total = accumulate(node.kind, total, term)
        return total

    return rewrite(expr, unrolled_reduction)


def outermost_reductions(exprs: Sequence[Expr]) -> list[Reduce]:
    """The reductions that lie within no other loop of the expressions."""
    return [node for node in outside_reductions(*exprs) if isinstance(node, Reduce)]


def run_reductions(
    builder: Builder, exprs: Sequence[Expr], longest_run: int = LONGEST_PLAIN_SUM
) -> list[Expr]:
    """Emits the loops of the reductions in `exprs`, and returns `exprs` in terms of their totals.

    Reductions over the same axes share one loop nest, with an accumulator each. That is what makes
    a register tile out of unrolled writes.
    """
    by_axes: dict[tuple[Axis, ...], list[Reduce]] = {}
    totals: dict[Expr, Expr] = {}
    for loop in outside_reductions(*exprs):
        if isinstance(loop, Reduce):
            by_axes.setdefault(loop.axes, []).append(loop)
        elif isinstance(loop, WhileExpr) and loop not in totals:
            totals.update(_run_while_loop(builder, loop))
    for axes, group in by_axes.items():
        initials = run_reductions(builder, [each.initial for each in group])
        accumulators = [
            builder.variable(splat(initial, each.lanes), "total")
            for each, initial in zip(group, initials, strict=True)
        ]
        pairs = list(zip(group, accumulators, strict=True))
        sums = [total for each, total in pairs if each.kind == "add" and each.dtype.is_float]
        with summing_loops(builder, axes, sums, longest_run) as carries:
            terms = run_reductions(builder, [each.term for each in group])
            for each, total, term in zip(group, accumulators, terms, strict=True):
                builder.assign(total, accumulate(each.kind, total, term))
        totals.update((each, carries.total(total)) for each, total in pairs)
    return replace_all(exprs, totals) if totals else list(exprs)


def _run_while_loop(builder: Builder, loop: WhileExpr) -> dict[Expr, Expr]:
    """Emits a while loop, and returns its results. Finished lanes keep their state."""
    initials = run_reductions(builder, loop.initials)
    state = [builder.variable(splat(initial, loop.lanes), "state") for initial in initials]
    steps = [substitute(step, dict(zip(loop.state, state, strict=True))) for step in loop.steps]
    with builder.while_(fold_lanes("or", state[0])):
        stepped = zip(run_reductions(builder, steps), state, strict=True)
        following = [
            builder.let(select(state[0], new, old) if loop.lanes > 1 else new)
            for new, old in stepped
        ]
        for variable, value in zip(state, following, strict=True):
            builder.assign(variable, value)
    return {WhileExpr(loop.state, loop.args, pick): each for pick, each in enumerate(state)}


def emit(builder: Builder, writes: Writes, longest_run: int = LONGEST_PLAIN_SUM) -> None:
    """Emits the loops of the writes' reductions, and then their stores."""
    values = run_reductions(builder, [write.value for write in writes], longest_run)
    for write, value in zip(writes, values, strict=True):
        builder.store(write.tensor, write.offset, value)
