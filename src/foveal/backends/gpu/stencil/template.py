"""The stencil template: a tile of a pipeline's results for each work-group.

Each local stage fills a slightly larger tile in local memory, and a barrier follows it. Where a
tile is clear of the image's edges and rows are aligned, a work-item computes a block of pixels, and
elsewhere single pixels.

A lone stencil that stores bytes needs wide blocks to keep up with memory, and so wide tiles, too
many of which would touch an edge. Its blocks apply the border rule to their own halos instead, and
serve any image whose width is a multiple of four.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.stencil.halos import Halo, HaloSpan, unwrapped
from foveal.backends.gpu.stencil.interior import Interior, PixelRange
from foveal.backends.gpu.stencil.tile_shapes import (
    BY_PIXELS,
    StencilTiling,
    blocked_tilings,
    by_local_stage,
    tile_shape,
)
from foveal.backends.gpu.work_items import dealt_out, kernel_over_tiles, query_local_id
from foveal.backends.lowering.loops.axes import fuse_axes, is_narrow, non_unit_axes
from foveal.backends.lowering.loops.summation import most_steps
from foveal.backends.lowering.loops.writes import (
    Write,
    Writes,
    emit,
    expressions_of,
    outermost_reductions,
    substitute_writes,
    unrolled,
    write_of,
)
from foveal.backends.lowering.partition.loop_nests import LoopNest, Pipeline
from foveal.backends.lowering.rewrites.narrowing import storage_type
from foveal.core.dtypes import BOOL
from foveal.ir.arithmetic import cast, const, maximum, minimum, select, within
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Load, Var, WhileExpr
from foveal.ir.index import as_index, known, ravel, unravel, volume
from foveal.ir.tensor import Tensor, load
from foveal.ir.traverse import find, is_border, rewrite, substitute, walk

MOST_PIXELS_AT_ONCE = 4
"""How many single pixels a work-item takes together, so that their loads overlap."""

LONG_REDUCTION = 1024
"""The steps from which a reduction to few results is split over a whole work-group."""


def pipeline_candidates(pipeline: Pipeline, capabilities: Capabilities) -> Candidates:
    """A candidate for each tiling in blocks, and a last one that goes pixel by pixel."""

    def tiled(tiling: StencilTiling) -> GpuKernel:
        return _StencilTiler(pipeline, tiling, capabilities).lower()

    candidates = {
        str(s): functools.partial(tiled, s) for s in blocked_tilings(pipeline, capabilities)
    }
    if len(pipeline.loop_nests) > 1:
        return {**candidates, str(BY_PIXELS): functools.partial(tiled, BY_PIXELS)}
    return {
        **candidates,
        "pixels": functools.partial(_item_per_pixel, pipeline.roots[0], capabilities),
    }


def _root_writes(root: LoopNest, elements: Sequence[Expr]) -> list[Write]:
    pairs = zip(root.elements, elements, strict=True)
    return [write_of(stage, value, root.position) for stage, value in pairs]


def _with_channels_unrolled(writes: Writes, axes: Sequence[Axis]) -> tuple[Writes, list[Axis]]:
    """The writes unrolled over a short last axis, and the axes that remain."""
    varying = non_unit_axes(axes)
    if varying and is_narrow(varying[-1]):
        return unrolled(writes, varying[-1]), varying[:-1]
    return writes, varying


def _item_per_pixel(root: LoopNest, capabilities: Capabilities) -> GpuKernel:
    """A kernel without tiles, for a pipeline that has no local stage."""
    writes, axes = _with_channels_unrolled(_root_writes(root, [*root.elements.values()]), root.axes)
    values = [write.value for write in writes]
    steps = [most_steps(each.axes) for each in outermost_reductions(values)]
    is_long = steps and min(steps) >= LONG_REDUCTION and not find(WhileExpr, *values)
    is_total = len(axes) < 2 and capabilities.has_local_memory
    return kernel_over_tiles(
        writes, axes, capabilities.group_size if is_long and is_total else 1, capabilities
    )


def _edges_first(group: Expr, counts: Sequence[Extent]) -> Sequence[Expr]:
    """The row and column of a work-group's tile. Those on the edges are slow, so they go first."""
    if len(counts) < 2:
        return [group]
    rows, columns = map(as_index, counts)
    sides = minimum(columns, 2)
    inner, is_side = maximum(group - rows * sides, 0), group < rows * sides
    row, column = unravel(inner, (rows, maximum(columns - 2, 1)))
    side_row, side = select(group < rows, group, group - rows), select(group < rows, 0, columns - 1)
    rotated = select(row > 0, row, rows) - 1
    return [
        maximum(select(is_side, side_row, rotated), 0),
        maximum(select(is_side, side, column + 1), 0),
    ]


class _StencilTiler:
    """Writes the kernel for one tiling of a pipeline."""

    def __init__(
        self, pipeline: Pipeline, tiling: StencilTiling, capabilities: Capabilities
    ) -> None:
        if tiling is not BY_PIXELS:
            blocks = known(volume(tiling.tile)) // known(volume(tiling.block))
            size = min(blocks, capabilities.largest_group)
            capabilities = dataclasses.replace(capabilities, group_size=size)
        self._pipeline, self._tiling, self._capabilities = pipeline, tiling, capabilities
        self._builder = builder = Builder()
        self._halos = tiling.halos(pipeline)
        stage_halos = by_local_stage(pipeline, self._halos)
        self._stage_halos: Mapping[Tensor, Halo] = dict(stage_halos.items())
        self._tiles: dict[Tensor, Tensor] = {
            stage: builder.allocate(
                known(volume(tile_shape(stage, halo, tiling))),
                storage_type(stage.body),
                shared=True,
            )
            for stage, halo in stage_halos.items()
        }
        extents = [axis.extent for axis in pipeline.roots[0].axes[:2]]
        self._counts = [
            (n + size - 1) // size for n, size in zip(extents, tiling.tile, strict=False)
        ]
        group = builder.query(Var("group", bounds=(0, 2**31)), "group_id", 0)
        self._local_id = query_local_id(builder, capabilities.group_size)
        in_order = unravel if tiling.handles_borders else _edges_first
        self._place = list(map(builder.let, in_order(group, self._counts)))

    def lower(self) -> GpuKernel:
        for source in reversed(self._pipeline.local_nests):
            self._fill(source, self._tiling.blocks)
            self._builder.call("barrier")
        for root in self._pipeline.roots:
            self._fill(root, self._tiling.blocks)
        kernel = self._builder.finish()
        return GpuKernel(kernel, self._capabilities, volume(self._counts), cooperates=True)

    def _corner(self, halo: Halo) -> list[Expr]:
        """The row and column of the image at which a tile with this halo starts."""
        return list(map(HaloSpan.start, halo, self._place, self._tiling.tile))

    def _offset(self, stage: Tensor, position: Sequence[Expr]) -> Expr:
        """Where a local stage's element lies in its tile."""
        halo = self._stage_halos[stage]
        cells = map(unwrapped, position, stage.shape)
        local = [at - start for at, start in zip(cells, self._corner(halo), strict=False)]
        return ravel([*local, *position[2:]], tile_shape(stage, halo, self._tiling))

    def _from_tile(self, node: Expr) -> Expr | None:
        """A load of a local stage as one from its tile, or `None` for any other node."""
        if not isinstance(node, Load) or node.tensor not in self._tiles:
            return None
        offset = self._offset(node.tensor, node.args)
        return cast(load(self._tiles[node.tensor], (offset,)), node.dtype)

    def _writes(self, nest: LoopNest, cell: Sequence[Expr], pixel: Sequence[Expr]) -> Writes:
        """A nest's writes of one pixel, into a cell. The two differ where a tile wraps around."""
        values = [rewrite(element, self._from_tile) for element in nest.elements.values()]
        writes = substitute_writes(
            _root_writes(nest, values), dict(zip(nest.axes, pixel, strict=False))
        )
        if nest in self._pipeline.roots:
            return writes
        return [
            Write(self._tiles[s], self._offset(s, [*cell, *nest.position[2:]]), write.value)
            for s, write in zip(nest.elements, writes, strict=True)
        ]

    def _fill(self, nest: LoopNest, blocks: Sequence[tuple[int, int]]) -> None:
        """Emits a nest with the first of these blocks that suits the tile, or else by pixels."""
        if not blocks:
            self._fill_by_pixels(nest)
            return
        with self._fill_if_suited(nest, blocks[0]):
            self._fill(nest, blocks[1:])

    def _fill_if_suited(
        self, nest: LoopNest, block: tuple[int, int]
    ) -> AbstractContextManager[None]:
        """Emits a nest in blocks, and returns the branch for a tile that they do not suit."""
        builder, halo = self._builder, self._halos[nest]
        sizes = map(HaloSpan.size, halo, self._tiling.tile)
        blocks = [Axis(size // n) for size, n in zip(sizes, block, strict=True)]
        inner = list(map(Axis, block))
        interior = Interior([*blocks, *inner], blocks[1], self._capabilities.load_bytes)
        ranges = [
            PixelRange(corner + number * length, length, as_index(axis.extent))
            for corner, number, length, axis in zip(
                self._corner(halo), blocks, block, nest.axes, strict=False
            )
        ]
        pixel = [pixels.start + own for pixels, own in zip(ranges, inner, strict=True)]
        is_wanted: Expr = const(True, BOOL)
        for pixels, index in zip(ranges, pixel, strict=True):
            if self._tiling.handles_borders:
                is_wanted &= interior.assume_whole(pixels)
            else:
                interior.assume_inside(index, pixels.extent)
        whole = unrolled(self._writes(nest, pixel, pixel), *inner, *nest.axes[2:])
        writes = interior.in_vectors(interior.without_borders(whole))
        with builder.if_(interior.holds), self._dealt_out([a.extent for a in blocks]) as at:
            place = dict(zip(blocks, at, strict=True))
            with builder.if_(substitute(is_wanted, place)):
                writes = substitute_writes(writes, place)
                # A border rule branches, and would keep the loads after it from starting early.
                for rule in filter(is_border, walk(*expressions_of(writes))):
                    builder.let(rule)
                emit(builder, writes)
        return builder.else_()

    def _dealt_out(self, shape: Sequence[Extent]) -> AbstractContextManager[Sequence[Expr]]:
        return dealt_out(self._builder, self._local_id, shape)

    def _fill_by_pixels(self, nest: LoopNest) -> None:
        """Emits a nest by pixels. Spare cells repeat the nearest, so no branch delays a load."""
        builder, halo, axes = self._builder, self._halos[nest], nest.axes[:2]
        sizes = list(map(HaloSpan.size, halo[: len(axes)], self._tiling.tile))
        at_once = math.gcd(
            self._tiling.block[0] * self._tiling.block[1], sizes[0], MOST_PIXELS_AT_ONCE
        )
        with self._dealt_out([sizes[0] // at_once, *sizes[1:]]) as (first, *column):
            writes: list[Write] = []
            for row in range(at_once):
                local = (first * at_once + row, *column)
                cell = [start + at for start, at in zip(self._corner(halo), local, strict=True)]
                pixel = [
                    builder.let(
                        within("wrap" if span.wraps else "replicate", at, axis.extent), within=axis
                    )
                    for at, axis, span in zip(cell, axes, halo, strict=False)
                ]
                writes += self._writes(nest, cell, pixel)
            by_channel, rest = _with_channels_unrolled(writes, nest.axes[2:])
            channel, values_of_rest = fuse_axes(rest)
            with builder.loop(0, channel.extent) as c:
                emit(
                    builder,
                    substitute_writes(substitute_writes(by_channel, values_of_rest), {channel: c}),
                )
