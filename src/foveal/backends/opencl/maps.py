"""Any stage of a network that is not a contraction: depthwise, pooling, reductions, arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from foveal.backends.lowering import edges
from foveal.backends.lowering.axes import (
    Blocks,
    fuse_runs,
    lane_numbers,
    power_of_two_below,
    strides_along,
    with_fused_axes,
)
from foveal.backends.lowering.products import sum_in_float
from foveal.backends.lowering.stages import inline_cheap
from foveal.backends.lowering.writes import (
    Writes,
    expressions_of,
    outermost_reductions,
    placed,
    transformed,
    unroll_reductions,
    unrolled,
    write_of,
)
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.launch import Candidates, OpenClLaunch, launch_tiles, shares_per_tile
from foveal.ir.expr import Axis, Expr, Load, Reduce
from foveal.ir.index import known, volume
from foveal.ir.tensor import Stage
from foveal.ir.traverse import find, rewrite

MOST_UNROLLED_STEPS = 25
MOST_LANES = 8
"""Of narrow elements, each of which takes a whole register once it is widened."""

PATCHES = ((2, 2), (1, 4), (1, 2), (1, 1))
"""Rows and columns of windows for one work-item, from the most shared loads to the fewest."""


def map_candidates(stage: Stage, body: Expr, capabilities: Capabilities) -> Candidates:
    """A vector for each work-item, or a small patch of vectors where windows overlap."""
    writes: Writes = [write_of(stage, sum_in_float(inline_cheap(body), stage.axes))]
    axes, values = fuse_runs(stage.axes, expressions_of(writes))
    writes = transformed(placed(writes, values), _with_simple_loops)
    lanes = _lanes(axes[-1], writes, capabilities) if axes else 1
    has_windows = lanes > 1 and len(axes) > 2 and bool(find(Reduce, body))
    is_spelled_out = not outermost_reductions(expressions_of(writes))
    fitting = [
        patch
        for patch in PATCHES
        if has_windows
        and is_spelled_out
        and capabilities.load_bytes > 4
        and all(known(axis.extent) >= n for axis, n in zip(axes[-3:-1], patch, strict=True))
    ]
    tiles: list[tuple[int, ...]] = [(*patch, lanes) for patch in fitting] or [(lanes,)]
    tiles += [(*tile[:-1], lanes // 2) for tile in tiles if lanes > capabilities.lanes]
    size = known(stage.size)
    busy = (tile for tile in tiles if size >= known(volume(tile)) * capabilities.busy_items)
    tiles.insert(0, next(busy, tiles[-1]))
    return {
        f"{'x'.join(map(str, tile))} tile": functools.partial(
            _launch, writes, axes, tile, capabilities
        )
        for tile in tiles
    }


def _with_simple_loops(expr: Expr) -> Expr:
    expr = unroll_reductions(expr, MOST_UNROLLED_STEPS)
    return rewrite(
        expr, lambda node: with_fused_axes(node, {}) if isinstance(node, Reduce) else None
    )


def _lanes(axis: Axis, writes: Writes, capabilities: Capabilities) -> int:
    exprs = expressions_of(writes)
    if not strides_along(axis, *exprs) <= {1} or edges.tests_position(axis, writes):
        return 1
    sizes = [writes[0].tensor.dtype.size, *(access.dtype.size for access in find(Load, *exprs))]
    widest = min(capabilities.load_bytes // min(sizes), MOST_LANES)
    extent = known(axis.extent)
    aligned = min(widest, extent & -extent)
    return min(max(aligned, capabilities.lanes), power_of_two_below(extent))


def _launch(
    writes: Writes, axes: Sequence[Axis], tile: Sequence[int], capabilities: Capabilities
) -> OpenClLaunch:
    """`tile` gives the extents along the last few axes. The very last is a vector."""
    axes = list(axes)
    for back, size in enumerate(reversed(tile), 1):
        if size > 1:
            whole, within = axes[-back], Axis(size)
            blocks = Blocks(whole.extent, size)
            axes[-back] = block = Axis(blocks.count)
            inside = within if back > 1 else lane_numbers(size)
            writes = placed(writes, {whole: blocks.start(block) + inside})
            writes = unrolled(writes, within) if back > 1 else writes
    reductions = outermost_reductions([write.value for write in writes])
    steps = min((known(each.axes[-1].extent) for each in reductions), default=0)
    tiles = known(volume(axis.extent for axis in axes))
    return launch_tiles(writes, axes, shares_per_tile(tiles, steps, capabilities), capabilities)
