"""Emits the sums of neighbouring results side by side, so that they need few registers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from foveal.backends.lowering.loops.vectors import with_whole_stores
from foveal.backends.lowering.loops.writes import Writes, emit
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, LoopExpr, Op
from foveal.ir.intrinsics import DOT_PRODUCTS
from foveal.ir.traverse import find, outside_reductions


def emit_in_lockstep(builder: Builder, writes: Writes) -> None:
    """Emits the writes, with the multiply-adds of their unrolled sums interleaved."""
    values = [write.value for write in writes]
    if len(values) > 1 and not find(LoopExpr, *values):
        for partial_sum in _partial_sums(values):
            builder.let(partial_sum)
    emit(builder, with_whole_stores(writes))


def _partial_sums(values: Sequence[Expr]) -> Iterable[Expr]:
    """The multiply-adds, so ordered that a sample goes into all its sums and frees its register."""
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
