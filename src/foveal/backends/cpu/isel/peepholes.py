"""Rewrites a step's writes into the forms that a processor has its best instructions for."""

from __future__ import annotations

from foveal.backends.cpu.isel.saturating import with_saturating_packs, with_saturating_sums
from foveal.backends.cpu.isel.widening import with_paired_products, with_widening_shuffles
from foveal.backends.cpu.isel.x86 import permutes
from foveal.backends.cpu.isel.x86.factoring import with_factored_weights
from foveal.backends.cpu.isel.x86.in_lane_shuffles import with_shuffles_by_halves
from foveal.backends.cpu.isel.x86.lane_order import with_packs_by_halves
from foveal.backends.cpu.target import Target
from foveal.backends.lowering.loops.vectors import with_whole_loads, with_whole_stores
from foveal.backends.lowering.loops.writes import Write, Writes, expressions_of, transformed
from foveal.backends.lowering.rewrites.square_roots import without_compared_roots
from foveal.core.dtypes import INT32
from foveal.ir.expr import Load, Op, Shuffle
from foveal.ir.traverse import walk


def in_best_instructions(writes: Writes, target: Target) -> Writes:
    writes = with_whole_loads(writes)
    nodes = walk(*expressions_of(writes))
    if any(type(node) is Op and node.name == "sqrt" for node in nodes):
        writes = transformed(writes, without_compared_roots)
    dtypes = {node.dtype for node in nodes}
    if not any(dtype.is_integer and dtype.size < INT32.size for dtype in dtypes):
        return writes  # The rest is about narrow integers.
    writes = transformed(writes, with_saturating_sums)
    if target.is_x86 and not target.has_mask_registers:
        writes = transformed(writes, with_saturating_packs)
    if target.permutes_halves:
        writes = transformed(writes, with_factored_weights)
    writes = transformed(writes, lambda expr: with_paired_products(expr, target))
    if target.has_permutes:
        writes = transformed(writes, with_widening_shuffles)
    if target.permutes_halves and not all(map(_only_moves, writes)):
        writes = transformed(writes, with_packs_by_halves)
        writes = transformed(with_whole_stores(writes), with_shuffles_by_halves)
    return transformed(writes, lambda expr: permutes.with_tables_in_registers(expr, target))


def _only_moves(write: Write) -> bool:
    """LLVM makes one good shuffle of what is taken apart only to be put together again."""
    value = write.value
    return isinstance(value, Shuffle) and all(isinstance(source, Load) for source in value.args)
