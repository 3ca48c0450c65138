"""Which stages of a pipeline can be kept in tiles, and the shapes of tile and block to try."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.stencil.halos import Halo, Span, halo_for, halos_of
from foveal.backends.lowering.loops.axes import is_narrow
from foveal.backends.lowering.partition.loop_nests import LoopNest, Pipeline, Reads
from foveal.backends.lowering.rewrites.narrowing import storage_type
from foveal.core.dtypes import INDEX
from foveal.ir.expr import Const, LoopExpr
from foveal.ir.index import known, volume
from foveal.ir.tensor import Stage, Tensor
from foveal.ir.traverse import find, is_border, walk

COST_OF_A_TILE = 12
"""A barrier, a halo, and a trip through local memory."""

SHARING_IN_A_BLOCK = 8
"""The pixels of a block share most of what is inlined, which makes that so much cheaper."""

MOST_OPERATIONS_IN_BLOCKS = 6000
"""Keeps a kernel quick to compile, and a block's values in registers."""

_PIXELS_IN_A_WORD = 4


class Shape(NamedTuple):
    """In rows and columns."""

    tile: tuple[int, int]
    block: tuple[int, int]
    has_rims: bool = False
    """Whether blocks apply the border rule to what they read around themselves, and so serve the
    image's edges too. Only then can tiles be wide without many of them being slow."""

    @property
    def blocks(self) -> Sequence[tuple[int, int]]:
        """A narrower one serves more widths of image."""
        rows, columns = self.block
        narrower = [(rows, _PIXELS_IN_A_WORD)] * self.has_rims
        return [self.block, *narrower] if columns > 1 else []

    def halos(self, pipeline: Pipeline) -> dict[LoopNest, Halo]:
        return halos_of(pipeline, self.tile, self.block)

    def __str__(self) -> str:
        return "{}x{} tile, {}x{} blocks".format(*self.tile, *self.block) + ", rims" * self.has_rims


BY_PIXELS = Shape((16, 32), (1, 1))
"""The smallest tile, which decides what can be kept."""

_IN_BLOCKS = (
    Shape((32, 64), (4, 4)),
    Shape((16, 128), (4, 4)),
    Shape((16, 64), (2, 4)),
    Shape((8, 128), (2, 4)),
    Shape((16, 128), (2, 8)),
    Shape((8, 64), (1, 4)),
)
_FOR_BYTES = (
    Shape((16, 512), (4, 16), has_rims=True),
    Shape((32, 256), (8, 8), has_rims=True),
    Shape((16, 256), (4, 8), has_rims=True),
    Shape((64, 64), (8, 4)),
    Shape((32, 128), (4, 8)),
    Shape((16, 256), (2, 16)),
)
"""A single pass that stores one byte a pixel needs more of them in flight to keep memory busy."""


def tile_shape(stage: Tensor, halo: Halo, shape: Shape) -> list[int]:
    return [*map(Span.size, halo, shape.tile), *map(known, stage.shape[2:])]


def _fits(halos: Mapping[Stage, Halo], shape: Shape, capabilities: Capabilities) -> bool:
    sizes = (
        known(volume(tile_shape(stage, halo, shape))) * storage_type(stage.body).size + 128
        for stage, halo in halos.items()
    )
    return sum(sizes) <= capabilities.local_bytes


def by_kept_stage(pipeline: Pipeline, halos: Mapping[LoopNest, Halo]) -> dict[Stage, Halo]:
    return {stage: halos[each] for each in pipeline.kept for stage in each.elements}


def cost_of_a_tile(capabilities: Capabilities) -> int:
    return COST_OF_A_TILE * (SHARING_IN_A_BLOCK if capabilities.loads_vectors else 1)


def why_not_tiled(
    stage: Stage, reads: Reads, pipeline: Pipeline, capabilities: Capabilities
) -> str | None:
    halos = BY_PIXELS.halos(pipeline)
    has_channels = all(isinstance(extent, int) for extent in stage.shape[2:])
    halo = halo_for(stage, reads, halos) if has_channels else None
    if halo is None:
        return "a tile of its reader does not draw on one nearby tile of it"
    if not _fits({**by_kept_stage(pipeline, halos), stage: halo}, BY_PIXELS, capabilities):
        return "its tile does not fit in local memory beside those of its readers"
    return None


def block_shapes(pipeline: Pipeline, capabilities: Capabilities) -> list[Shape]:
    passes = pipeline.passes
    values = [value for each in passes for value in each.elements.values()]
    are_pixels = all(len(p.axes) in (2, 3) and all(map(is_narrow, p.axes[2:])) for p in passes)
    if not capabilities.loads_vectors or not are_pixels or find(LoopExpr, *values):
        return []
    operations = sum(
        known(volume(each.shape[2:]))
        * sum(node.dtype is not INDEX for node in walk(*each.elements.values()))
        for each in passes
    )
    stored = sum(
        stage.dtype.size * known(volume(p.shape[2:])) for p in passes for stage in p.elements
    )
    return [
        shape
        for shape in (_FOR_BYTES * (stored == 1) + _IN_BLOCKS)
        if operations * known(volume(shape.block)) <= MOST_OPERATIONS_IN_BLOCKS
        and (not shape.has_rims or _is_one_stencil(passes[0]))
        and _fits(by_kept_stage(pipeline, shape.halos(pipeline)), shape, capabilities)
    ]


def _is_one_stencil(computed: LoopNest) -> bool:
    """Whether it has border rules, and each is for a fixed distance from its own pixel."""
    rules = list(filter(is_border, walk(*computed.elements.values())))
    return bool(rules) and all(
        any(isinstance(rule.args[0] - axis, Const) for axis in computed.axes[:2]) for rule in rules
    )
