"""A second version of a product whose run-time rows may be too few for a tile, as in decoding."""

from __future__ import annotations

from collections.abc import Callable

from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.gemm import lower_contraction
from foveal.backends.lowering.gemm.contraction import FEWEST_ROWS_TO_PACK_AT_RUN_TIME, Contraction
from foveal.backends.lowering.partition.stages import reads_only_constants
from foveal.backends.lowering.schedule import Version
from foveal.ir.expr import Const
from foveal.ir.index import as_index, volume

FEWEST_ROWS_FOR_A_TILE = 3

MOST_TYPICAL_ROWS = 2048
"""With more, such as an image's pixels, a second kernel is seldom worth compiling."""


def gemm_versions(
    product: Contraction, as_a_map: Callable[[], CpuLaunch], target: Target
) -> list[Version[CpuLaunch]]:
    """Few rows pass one by one over the same packed weights. Other operands are left unpacked."""
    has_weights = reads_only_constants(product.right)
    fewest = FEWEST_ROWS_FOR_A_TILE if has_weights else FEWEST_ROWS_TO_PACK_AT_RUN_TIME
    are_few = as_index(volume(axis.extent for axis in product.rows)) < fewest
    tiled = lower_contraction(product, target)
    is_on_images = len(product.rows) > 2 or len(product.depth) > 2
    if isinstance(are_few, Const) or is_on_images or product.row_count > MOST_TYPICAL_ROWS:
        return [Version(tiled)]
    few = lower_contraction(product, target, row_by_row=True) if has_weights else as_a_map()
    return [Version(tiled, ~are_few), Version(few, are_few)]
