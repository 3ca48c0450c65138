"""Block-scaled products by dot products: a register tile for each work-item, over words of codes.

Neighbouring work-items read neighbouring words. Where tiles are too few, they split the blocks.
"""

from __future__ import annotations

import functools

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.template import gemm_candidates
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.work_items import kernel_over_tiles, splits_per_tile
from foveal.backends.lowering.gemm.block_scaled import BlockScaledProduct
from foveal.backends.lowering.gemm.contraction import RegisterTile
from foveal.backends.lowering.loops.axes import power_of_two_below
from foveal.ir.index import volume
from foveal.ir.intrinsics import DOT_S8_S8
from foveal.ir.traverse import hinted

TILE_HEIGHTS = (8, 4, 1)
TILE_WIDTH = 4


def block_scaled_candidates(product: BlockScaledProduct, capabilities: Capabilities) -> Candidates:
    """A candidate for each tile. Without a dot product, the GEMM decodes both operands."""
    contraction = product.contraction
    if not (capabilities.has(DOT_S8_S8.name) and product.suits(DOT_S8_S8)):
        return gemm_candidates(contraction, capabilities)
    lanes = min(TILE_WIDTH, power_of_two_below(contraction.column_count))

    def lower(height: int) -> GpuKernel:
        panels = contraction.panels(tile := RegisterTile(height, 1, lanes))
        total = product.by_dot_products(
            DOT_S8_S8, panels.column, [], [panels.block, panels.lane], lanes
        )
        tiled = contraction.micro_kernel(tile, panels, total)
        writes, axes = tiled.stores(tiled.epilogue, tiled.sums), [tiled.row_block, panels.block]
        tiles = hinted(volume(axis.extent for axis in axes))
        splits = splits_per_tile(writes, tiles, capabilities)
        return kernel_over_tiles(writes, axes, splits, capabilities)

    heights = [height for height in TILE_HEIGHTS if height <= contraction.row_count]
    return {f"{height}x{lanes} tile": functools.partial(lower, height) for height in heights}
