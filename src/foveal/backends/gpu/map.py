"""The map template, for any stage of a network but a contraction: depthwise, pooling, arithmetic.

A work-item computes one vector, or a few neighbouring vectors where their windows overlap. A long
reduction is split between the work-items of a work-group.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.work_items import kernel_over_tiles, splits_per_tile
from foveal.backends.lowering.gemm.products import sum_in_float
from foveal.backends.lowering.loops import peeling
from foveal.backends.lowering.loops.axes import (
    StripMining,
    fuse_contiguous,
    lane_numbers,
    power_of_two_below,
    strides_along,
    with_fused_axes,
)
from foveal.backends.lowering.loops.writes import (
    Write,
    Writes,
    expressions_of,
    outermost_reductions,
    substitute_writes,
    transformed,
    unroll_reductions,
    unrolled,
    write_of,
)
from foveal.backends.lowering.stages import inline_cheap
from foveal.ir.expr import Axis, Expr, Load, Reduce
from foveal.ir.index import as_index, is_multiple, volume
from foveal.ir.tensor import Stage
from foveal.ir.traverse import find, hinted, rewrite

MOST_UNROLLED_STEPS = 25
"""The longest reduction that is unrolled: a 5x5 window."""
MOST_LANES = 8
"""The widest vector of narrow elements, each of which takes a whole register once widened."""

NEIGHBOURS = ((2, 2), (1, 4), (1, 2), (1, 1))
"""Rows and columns of windows for one work-item, from the most shared loads to the fewest."""


Tile: TypeAlias = tuple[int, ...]
"""The extents of a work-item's results along the last few axes. The very last is a vector."""


def map_candidates(stage: Stage, body: Expr, capabilities: Capabilities) -> Candidates:
    """A candidate for each tile. `body` is the stage's, with its reduction inlined."""
    write = write_of(stage, sum_in_float(inline_cheap(body), stage.axes))
    whole = MapTiler(write, stage.axes, capabilities)

    def lower(tile: Tile) -> GpuKernel:
        writes, axes = whole.cut(tile)
        tiles = hinted(volume(axis.extent for axis in axes))
        return kernel_over_tiles(
            writes, axes, splits_per_tile(writes, tiles, capabilities), capabilities
        )

    return {
        f"{'x'.join(map(str, tile))} tile": functools.partial(lower, tile)
        for tile in whole.tiles(capabilities.busy_items)
    }


class MapTiler:
    """Cuts a stage's write into tiles, one for each work-item."""

    def __init__(self, write: Write, axes: Sequence[Axis], capabilities: Capabilities) -> None:
        self._axes, values = fuse_contiguous(axes, expressions_of([write]))
        self._writes = transformed(substitute_writes([write], values), _with_simple_loops)
        self._capabilities = capabilities
        is_unrolled = not outermost_reductions(expressions_of(self._writes))
        self._has_windows = is_unrolled and bool(find(Reduce, write.value))

    def tiles(self, busy_items: int) -> list[Tile]:
        """The tiles to try. The first is the largest that gives `busy_items` work-items work."""
        axes, capabilities = self._axes, self._capabilities
        lanes = _lanes(axes[-1], self._writes, capabilities) if axes else 1
        tiles: list[Tile] = [(lanes,)]
        if self._has_windows and lanes > 1 and len(axes) > 2 and capabilities.loads_vectors:
            height, width = (as_index(axis.extent).bounds[0] for axis in axes[-3:-1])
            tiles = [(y, x, lanes) for y, x in NEIGHBOURS if y <= height and x <= width]
        tiles += [(*tile[:-1], lanes // 2) for tile in tiles if lanes > capabilities.lanes]
        size = hinted(volume(axis.extent for axis in axes))
        busy = (tile for tile in tiles if size >= math.prod(tile) * busy_items)
        return [next(busy, tiles[-1]), *tiles]

    def cut(self, tile: Tile) -> tuple[Writes, list[Axis]]:
        """The writes of one tile, and the axes that choose it."""
        writes, axes = self._writes, list(self._axes)
        for back, size in enumerate(reversed(tile), 1):
            if size > 1:
                whole, within = axes[-back], Axis(size)
                blocks = StripMining(whole.extent, size)
                axes[-back] = block = Axis(blocks.count)
                inside = within if back > 1 else lane_numbers(size)
                start = (
                    block * size
                    if is_multiple(as_index(whole.extent), size)
                    else blocks.start(block)
                )
                writes = substitute_writes(writes, {whole: start + inside})
                writes = unrolled(writes, within) if back > 1 else writes
        return writes, axes


def _with_simple_loops(expr: Expr) -> Expr:
    """The expression with short reductions unrolled, and the others' axes fused."""
    expr = unroll_reductions(expr, MOST_UNROLLED_STEPS)
    return rewrite(
        expr, lambda node: with_fused_axes(node, {}) if isinstance(node, Reduce) else None
    )


def _lanes(axis: Axis, writes: Writes, capabilities: Capabilities) -> int:
    """The vector width along an axis: 1 unless accesses are contiguous and test no position."""
    exprs = expressions_of(writes)
    if not strides_along(axis, *exprs) <= {1} or peeling.tests_position(axis, writes):
        return 1
    sizes = [writes[0].tensor.dtype.size, *(access.dtype.size for access in find(Load, *exprs))]
    widest = max(min(capabilities.load_bytes // min(sizes), MOST_LANES), capabilities.lanes)
    extent = as_index(axis.extent)
    aligned = next(n for n in (widest >> k for k in range(widest)) if is_multiple(extent, n))
    return max(aligned, min(capabilities.lanes, power_of_two_below(int(extent.bounds[0]))))
