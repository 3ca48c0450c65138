"""A second version of a GEMM whose run-time rows may be too few for a tile, as in decoding."""

from __future__ import annotations

from collections.abc import Callable

from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.gemm import lower_gemm
from foveal.backends.cpu.templates.narrow_gemm import decoding_gemm_versions
from foveal.backends.lowering.gemm.contraction import FEWEST_ROWS_TO_PACK_AT_RUN_TIME, Contraction
from foveal.backends.lowering.gemm.storage import stored_weights
from foveal.backends.lowering.schedule import KernelVersion
from foveal.backends.lowering.stages import reads_only_constants
from foveal.ir.expr import Const
from foveal.ir.index import as_index, volume

FEWEST_ROWS_FOR_A_TILE = 3

MOST_TYPICAL_ROWS = 2048
"""The largest size hint for the rows with which a second kernel is worth compiling."""


def gemm_versions(
    contraction: Contraction, as_a_map: Callable[[], CpuLaunch], target: Target
) -> list[KernelVersion[CpuLaunch]]:
    """The GEMM kernel and, if a call's rows could be very few, a kernel for that case.

    Few rows pass one by one over the same packed weights. Any other operand is left unpacked.
    Weights that stay narrow have a template of their own.
    """
    if stored_weights(contraction):
        plain = contraction.with_plain_left()
        if weights := stored_weights(plain):
            return decoding_gemm_versions(plain, weights, target)
    has_weights = reads_only_constants(contraction.right)
    fewest = FEWEST_ROWS_FOR_A_TILE if has_weights else FEWEST_ROWS_TO_PACK_AT_RUN_TIME
    are_few = as_index(volume(axis.extent for axis in contraction.rows)) < fewest
    tiled = lower_gemm(contraction, target)
    is_on_images = len(contraction.rows) > 2 or len(contraction.depth) > 2
    if isinstance(are_few, Const) or is_on_images or contraction.row_count > MOST_TYPICAL_ROWS:
        return [KernelVersion(tiled)]
    few = lower_gemm(contraction, target, row_by_row=True) if has_weights else as_a_map()
    return [KernelVersion(tiled, ~are_few), KernelVersion(few, are_few)]
