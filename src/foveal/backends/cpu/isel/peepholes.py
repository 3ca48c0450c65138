"""The list of peepholes: local rewrites of a vector loop's body into better instructions.

`vectorize/vector_body.py` runs them, so they see the map and stencil templates' code, but not the
register tiles of GEMM or Winograd, nor their epilogues. A rewrite that helps every back end belongs
in the constructors of `ir/arithmetic.py` instead.

`CONTRIBUTING.md` has the steps to add one. Call it in `_for_narrow_integers` if its pattern holds
an 8-bit or 16-bit integer, and otherwise in `in_best_instructions`.

A peephole may assume that integers have been narrowed to the fewest bits that their ranges allow,
that `bounds` holds in every lane, and that a constant operand of a commutative operation is second.
It may not assume a width: a node has one lane in a row's margins, part of a register in a short
row, or several registers' worth, and an operand with one lane stands for all of them. Its
replacement has the node's type and lanes, and exactly its value.
"""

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
    """The writes after every peephole that suits the target."""
    writes = with_whole_loads(writes)
    nodes = walk(*expressions_of(writes))
    if any(type(node) is Op and node.name == "sqrt" for node in nodes):
        writes = transformed(writes, without_compared_roots)
    dtypes = {node.dtype for node in nodes}
    if any(dtype.is_integer and dtype.size < INT32.size for dtype in dtypes):
        writes = _for_narrow_integers(writes, target)
    return writes


def _for_narrow_integers(writes: Writes, target: Target) -> Writes:
    """The writes after the peepholes that need an 8-bit or 16-bit integer to match."""
    writes = transformed(writes, with_saturating_sums)
    if target.is_x86 and not target.has_mask_registers:
        writes = transformed(writes, with_saturating_packs)
    if target.permutes_halves:
        writes = transformed(writes, with_factored_weights)
    writes = transformed(writes, lambda expr: with_paired_products(expr, target))
    if target.has_permutes:
        writes = transformed(writes, with_widening_shuffles)
    # From here on lanes are rearranged, which hides the arithmetic from any later pattern.
    if target.permutes_halves and not all(map(_only_moves, writes)):
        writes = transformed(writes, with_packs_by_halves)
        writes = transformed(with_whole_stores(writes), with_shuffles_by_halves)
    return transformed(writes, lambda expr: permutes.with_tables_in_registers(expr, target))


def _only_moves(write: Write) -> bool:
    """Whether a write only rearranges loaded elements, of which LLVM makes one good shuffle."""
    value = write.value
    return isinstance(value, Shuffle) and all(isinstance(source, Load) for source in value.args)
