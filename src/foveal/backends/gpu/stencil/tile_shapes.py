"""Which stages of a pipeline can be local, and the shapes of tile and block to try."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.stencil.halos import Halo, HaloSpan, halo_for, halos_of
from foveal.backends.lowering.loops.axes import is_narrow
from foveal.backends.lowering.partition.loop_nests import LoopNest, Pipeline, Reads
from foveal.backends.lowering.rewrites.narrowing import storage_type
from foveal.core.dtypes import INDEX
from foveal.ir.expr import Const, LoopExpr
from foveal.ir.index import known, volume
from foveal.ir.tensor import Stage, Tensor
from foveal.ir.traverse import find, is_border, walk

COST_OF_A_TILE = 12
"""The cost of a local stage, in operations: a barrier, a halo, and local memory's traffic."""

SHARING_IN_A_BLOCK = 8
"""How much cheaper inlining is in a block, whose pixels share most of what is inlined."""

MOST_OPERATIONS_IN_BLOCKS = 6000
"""The limit that keeps a kernel quick to compile, and a block's values in registers."""

_PIXELS_IN_A_WORD = 4


class StencilTiling(NamedTuple):
    """The rows and columns of a work-group's tile, and of a work-item's block.

    Its `str` is its label in tuning files.
    """

    tile: tuple[int, int]
    block: tuple[int, int]
    handles_borders: bool = False
    """Whether blocks apply the border rule to their halos, and so serve the edges too."""

    @property
    def blocks(self) -> Sequence[tuple[int, int]]:
        """The blocks that a kernel tries in order. A narrower one serves more widths of image."""
        rows, columns = self.block
        narrower = [(rows, _PIXELS_IN_A_WORD)] * self.handles_borders
        return [self.block, *narrower] if columns > 1 else []

    def halos(self, pipeline: Pipeline) -> dict[LoopNest, Halo]:
        return halos_of(pipeline, self.tile, self.block)

    def __str__(self) -> str:
        suffix = ", rims" * self.handles_borders
        return "{}x{} tile, {}x{} blocks".format(*self.tile, *self.block) + suffix


BY_PIXELS = StencilTiling((16, 32), (1, 1))
"""The tiling without blocks. Its tile is the smallest, and decides which stages can be local."""

_IN_BLOCKS = (
    StencilTiling((32, 64), (4, 4)),
    StencilTiling((16, 128), (4, 4)),
    StencilTiling((16, 64), (2, 4)),
    StencilTiling((8, 128), (2, 4)),
    StencilTiling((16, 128), (2, 8)),
    StencilTiling((8, 64), (1, 4)),
)
_FOR_BYTES = (
    StencilTiling((16, 512), (4, 16), handles_borders=True),
    StencilTiling((32, 256), (8, 8), handles_borders=True),
    StencilTiling((16, 256), (4, 8), handles_borders=True),
    StencilTiling((64, 64), (8, 4)),
    StencilTiling((32, 128), (4, 8)),
    StencilTiling((16, 256), (2, 16)),
)
"""The tilings for a kernel that stores one byte a pixel, and needs more to keep memory busy."""


def tile_shape(stage: Tensor, halo: Halo, tiling: StencilTiling) -> list[int]:
    """The shape of a stage's tile in local memory, with its halo and channels."""
    return [*map(HaloSpan.size, halo, tiling.tile), *map(known, stage.shape[2:])]


def _fits(halos: Mapping[Stage, Halo], tiling: StencilTiling, capabilities: Capabilities) -> bool:
    sizes = (
        known(volume(tile_shape(stage, halo, tiling))) * storage_type(stage.body).size + 128
        for stage, halo in halos.items()
    )
    return sum(sizes) <= capabilities.local_bytes


def by_local_stage(pipeline: Pipeline, halos: Mapping[LoopNest, Halo]) -> dict[Stage, Halo]:
    return {stage: halos[each] for each in pipeline.local_nests for stage in each.elements}


def cost_of_a_tile(capabilities: Capabilities) -> int:
    return COST_OF_A_TILE * (SHARING_IN_A_BLOCK if capabilities.loads_vectors else 1)


def why_not_tiled(
    stage: Stage, reads: Reads, pipeline: Pipeline, capabilities: Capabilities
) -> str | None:
    """Why a stage cannot be local to the pipeline that reads it, or `None` if it can."""
    halos = BY_PIXELS.halos(pipeline)
    has_channels = all(isinstance(extent, int) for extent in stage.shape[2:])
    halo = halo_for(stage, reads, halos) if has_channels else None
    if halo is None:
        return "a tile of its reader does not draw on one nearby tile of it"
    if not _fits({**by_local_stage(pipeline, halos), stage: halo}, BY_PIXELS, capabilities):
        return "its tile does not fit in local memory beside those of its readers"
    return None


def blocked_tilings(pipeline: Pipeline, capabilities: Capabilities) -> list[StencilTiling]:
    """The tilings in blocks that suit a pipeline and fit the device, the best first."""
    nests = pipeline.loop_nests
    values = [value for each in nests for value in each.elements.values()]
    are_pixels = all(len(p.axes) in (2, 3) and all(map(is_narrow, p.axes[2:])) for p in nests)
    if not capabilities.loads_vectors or not are_pixels or find(LoopExpr, *values):
        return []
    operations = sum(
        known(volume(each.shape[2:]))
        * sum(node.dtype is not INDEX for node in walk(*each.elements.values()))
        for each in nests
    )
    stored = sum(
        stage.dtype.size * known(volume(p.shape[2:])) for p in nests for stage in p.elements
    )
    return [
        tiling
        for tiling in (_FOR_BYTES * (stored == 1) + _IN_BLOCKS)
        if operations * known(volume(tiling.block)) <= MOST_OPERATIONS_IN_BLOCKS
        and (not tiling.handles_borders or _is_one_stencil(nests[0]))
        and _fits(by_local_stage(pipeline, tiling.halos(pipeline)), tiling, capabilities)
    ]


def _is_one_stencil(nest: LoopNest) -> bool:
    """Whether it has border rules, and each is for a fixed distance from its own pixel."""
    rules = list(filter(is_border, walk(*nest.elements.values())))
    return bool(rules) and all(
        any(isinstance(rule.args[0] - axis, Const) for axis in nest.axes[:2]) for rule in rules
    )
