"""Chooses the axis that a loop's vectors run along, and how many lanes they have."""

from __future__ import annotations

import math
from collections.abc import Sequence

from foveal.backends.cpu.isel.instructions import dot_products_of
from foveal.backends.cpu.isel.x86.permutes import is_table_lookup
from foveal.backends.cpu.target import Target
from foveal.backends.lowering.gemm.products import sum_by_words
from foveal.backends.lowering.loops.axes import (
    MOST_UNROLLED_CHANNELS,
    strides_along,
    with_fused_axes,
)
from foveal.backends.lowering.loops.summation import most_steps
from foveal.backends.lowering.loops.vectors import vectorise_reduction
from foveal.backends.lowering.loops.writes import Writes, expressions_of, transformed
from foveal.backends.lowering.rewrites.narrowing import narrow
from foveal.core.dtypes import BOOL, INDEX, INT32
from foveal.ir.expr import Axis, Cast, Const, Expr, Extent, Load, LoopExpr, Op, Reduce
from foveal.ir.index import division_parts, stride, volume
from foveal.ir.intrinsics import INTERLEAVE
from foveal.ir.traverse import find, hinted, outside_reductions, rewrite, walk

SHORTEST_VECTOR_REDUCTION = 8
TYPICAL_ITERATIONS = 8
CHAINS = 4
"""The registers that one reduction fills, so that no step waits for the one before it."""

LANES_TO_JOIN_BYTES = 16
"""The fewest lanes with which loads and shuffles of bytes fill the narrowest register."""

MOST_OPERATIONS_ON_REGISTER_PAIRS = 64
"""The longest element whose live values can each take two registers."""

MOST_OPERATIONS_TO_FILL_WITH_BYTES = 48
"""The longest element for which AVX2 fills a register with bytes, which narrows more cheaply."""

MOST_OPERATIONS_TO_STREAM = 2
STREAMING_BYTES = 32
"""The widest vector where memory sets the pace. Wider ones only straddle more cache lines."""


def operations(writes: Writes) -> Extent:
    """About how many operations it takes to compute one element."""

    def count(*exprs: Expr) -> Extent:
        total: Extent = 0
        for node in outside_reductions(*exprs):
            if isinstance(node, Reduce):
                steps = volume(axis.extent for axis in node.axes)
                total += steps * count(node.term) + count(node.initial)
            elif isinstance(node, LoopExpr):
                total += TYPICAL_ITERATIONS * count(*node.args)
            else:
                total += node.dtype not in (INDEX, BOOL) and not isinstance(node, Const)
        return total

    return count(*(write.value for write in writes))


def with_vectors_along_reductions(
    writes: Writes, axes: Sequence[Axis], target: Target
) -> Writes | None:
    """The writes with lanes along their reductions, if that is where memory is consecutive."""
    terms = [each.term for each in find(Reduce, *(write.value for write in writes))]
    if not terms or (axes and strides_along(axes[-1], *terms) == {1}):
        return None
    shared_axes: dict[object, Axis] = {}

    def vectorised(node: Expr) -> Expr | None:
        if not isinstance(node, Reduce) or node.lanes > 1 or find(LoopExpr, node.term):
            return None
        node = with_fused_axes(node, shared_axes)
        last, lanes = node.axes[-1], target.lanes(node.dtype)
        if hinted(last.extent) < SHORTEST_VECTOR_REDUCTION or not _is_nearly_dense(last, node.term):
            return None
        for dot in dot_products_of(target):
            if parts := sum_by_words(node, dot, shared_axes):
                words, rest = parts
                return vectorise_reduction(words, lanes, shared_axes) + rest
        return vectorise_reduction(
            node, lanes * (CHAINS if hinted(last.extent) > 16 * lanes else 1), shared_axes
        )

    rewritten = transformed(writes, lambda expr: rewrite(expr, vectorised))
    return None if rewritten == list(writes) else rewritten


def _is_nearly_dense(axis: Axis, term: Expr) -> bool:
    strides = strides_along(axis, term)
    return bool(strides) and strides <= set(range(1, MOST_UNROLLED_CHANNELS + 1))


def lanes_for(writes: Writes, axes: Sequence[Axis], target: Target) -> int:
    """The lanes of the vectors that compute these writes along `axes`."""
    values = [narrow(write.value) for write in writes]
    vector_bytes = target.instructions.vector_bytes
    if reductions := find(Reduce, *values):
        lanes = vector_bytes // max(each.dtype.size for each in reductions)
        joins_bytes = any(node.name == INTERLEAVE for node in find(Op, *reductions))
        if joins_bytes:
            return max(lanes, LANES_TO_JOIN_BYTES)
        # Otherwise, neighbouring pixels or other reductions give more chains.
        are_single = all(hinted(axis.extent) == 1 for axis in axes[:-1])
        is_one_chain = len(reductions) == 1 and are_single and axes and type(axes[-1].extent) is int
        is_long = most_steps(reductions[0].axes) >= SHORTEST_VECTOR_REDUCTION
        is_dense = is_one_chain and strides_along(axes[-1], reductions[0].term) == {1}
        return lanes * CHAINS if is_dense and is_long else lanes
    varying = [node for node in walk(*values) if not node.free.isdisjoint(axes)]
    computed = {node for node in varying if isinstance(node, Cast) and node.dtype is INDEX}
    gathers = [n for n in varying if isinstance(n, Load) and not computed.isdisjoint(walk(*n.args))]
    if not all(target.has_permutes and is_table_lookup(access) for access in gathers):
        return 2 * target.lanes(INT32)  # Two chains of loads in flight hide each other's latency.
    if gathers and target.permutes_halves:
        return vector_bytes
    sizes = {node.dtype.size for node in varying if node.dtype not in (INDEX, BOOL)} or {1}
    count = hinted(operations(writes))
    registers = 2 if count <= MOST_OPERATIONS_ON_REGISTER_PAIRS else 1
    # Narrow elements fill a register, unless their wide forms would then take too many.
    lanes = min(vector_bytes // min(sizes), registers * vector_bytes // max(sizes))
    if not target.permutes_halves:
        return lanes
    if count <= MOST_OPERATIONS_TO_FILL_WITH_BYTES:
        lanes = vector_bytes // min(sizes)
    return max(lanes, registers * target.lanes(INT32))


def streaming_lanes(value: Expr, axis: Axis) -> int | None:
    """The lanes for a value that takes next to no work on elements of one size; else `None`."""
    parts = [part for part in walk(narrow(value)) if axis in part.free and part.dtype is not INDEX]
    loads = [part for part in parts if isinstance(part, Load)]
    is_short = sum(isinstance(part, Op) for part in parts) <= MOST_OPERATIONS_TO_STREAM
    is_even = all(a.dtype.size == value.dtype.size and not is_table_lookup(a) for a in loads)
    return STREAMING_BYTES // value.dtype.size if is_short and is_even else None


def period_along(axis: Axis, writes: Writes) -> int:
    """After how many pixels the pattern of reads repeats, as with subsampled chroma."""
    indices = [node for node in find(Op, *expressions_of(writes)) if node.dtype is INDEX]
    found = (division_parts(node, name) for node in indices for name in ("div", "rem"))
    divisions = [parts for parts in found if parts and stride(parts[0], axis)]
    return math.lcm(*(divisor for _, divisor in divisions if divisor in (2, 4, 8)))
