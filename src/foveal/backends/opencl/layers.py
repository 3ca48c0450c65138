"""How the stages of networks are cut into tiles for work-items."""

from __future__ import annotations

from foveal.backends.lowering import edges
from foveal.backends.lowering.axes import (
    Blocks,
    ceil_divide,
    fuse_runs,
    lane_numbers,
    power_of_two_below,
    strides_along,
    with_fused_axes,
)
from foveal.backends.lowering.contraction import Contraction, Tile
from foveal.backends.lowering.products import sum_in_float
from foveal.backends.lowering.stages import inline_cheap
from foveal.backends.lowering.writes import (
    Writes,
    expressions_of,
    outermost_reductions,
    placed,
    transformed,
    unroll_reductions,
    write_of,
)
from foveal.backends.opencl.capabilities import Capabilities
from foveal.backends.opencl.launch import OpenClLaunch, launch_tiles, shares_per_tile
from foveal.ir.expr import Axis, Expr, Reduce
from foveal.ir.index import known, volume
from foveal.ir.tensor import Stage
from foveal.ir.traverse import rewrite

MOST_UNROLLED_STEPS = 25

TILE_SHAPES = ((8, 2), (4, 2), (4, 1), (2, 1), (1, 1))
"""Rows and vectors, from the most reuse of loaded values to the most work-items."""

MOST_SHARES_OF_A_CONTRACTION = 16
"""Leaves enough neighbouring columns in a work-group for their loads to coalesce."""

MOST_ACCUMULATORS = 64


def lower_contraction(product: Contraction, capabilities: Capabilities) -> OpenClLaunch:
    """Takes the largest register tile that still gives the whole device work."""
    lanes = min(capabilities.lanes, power_of_two_below(product.column_count))
    depth = known(product.depth[-1].extent)
    # Shares that divide the depth need no test in the inner loop.
    most_shares = min(MOST_SHARES_OF_A_CONTRACTION, depth & -depth)
    for rows, vectors in TILE_SHAPES:
        tile = Tile(
            min(rows, product.row_count), min(vectors, product.column_count // lanes), lanes
        )
        tiles = ceil_divide(product.row_count, tile.rows) * product.batch_count
        tiles *= ceil_divide(product.column_count, tile.vectors * lanes)
        shares = shares_per_tile(tiles, product.steps, most_shares, capabilities)
        fits = rows * vectors * lanes <= MOST_ACCUMULATORS
        if fits and 2 * tiles * shares > capabilities.busy_items:
            break
    tiled = product.tiled(tile, panels=False)
    axes = [*tiled.batch, tiled.row_block, tiled.column_block]
    return launch_tiles(tiled.writes, axes, shares, capabilities)


def lower_map(stage: Stage, body: Expr, capabilities: Capabilities) -> OpenClLaunch:
    """One element, or one vector of them, for each work-item."""

    def simplified(expr: Expr) -> Expr:
        expr = unroll_reductions(expr, MOST_UNROLLED_STEPS)
        return rewrite(
            expr, lambda node: with_fused_axes(node, {}) if isinstance(node, Reduce) else None
        )

    writes: Writes = [write_of(stage, sum_in_float(inline_cheap(body), stage.axes))]
    axes, values = fuse_runs(stage.axes, expressions_of(writes))
    writes = transformed(placed(writes, values), simplified)
    if axes and _is_consecutive(axes[-1], writes):
        last = axes.pop()
        blocks = Blocks(
            last.extent, min(capabilities.lanes, power_of_two_below(known(last.extent)))
        )
        axes.append(Axis(blocks.count))
        writes = placed(writes, {last: blocks.start(axes[-1]) + lane_numbers(blocks.size)})
    reductions = outermost_reductions([write.value for write in writes])
    steps = min((known(each.axes[-1].extent) for each in reductions), default=0)
    tiles = known(volume(axis.extent for axis in axes))
    shares = shares_per_tile(tiles, steps, capabilities.group_size, capabilities)
    return launch_tiles(writes, axes, shares, capabilities)


def _is_consecutive(axis: Axis, writes: Writes) -> bool:
    strides = strides_along(axis, *expressions_of(writes))
    return strides <= {1} and not edges.tests_position(axis, writes)
