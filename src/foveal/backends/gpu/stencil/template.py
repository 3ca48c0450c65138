"""The stencil pipeline on OpenCL: a tile of the results for each work-group.

Each kept stage fills a slightly larger tile in local memory, and a barrier follows it. A tile in
the interior of the image is computed in blocks of pixels, and any other pixel by pixel.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.stencil.halos import Halo, Span, unwrapped
from foveal.backends.gpu.stencil.interior import Interior, Run
from foveal.backends.gpu.stencil.tile_shapes import (
    BY_PIXELS,
    Shape,
    block_shapes,
    by_kept_stage,
    tile_shape,
)
from foveal.backends.gpu.work_items import launch_tiles, seat_in_group, taking_turns
from foveal.backends.lowering.loops.axes import fused, is_narrow, moving
from foveal.backends.lowering.loops.summation import most_steps
from foveal.backends.lowering.loops.writes import (
    Write,
    Writes,
    emit,
    expressions_of,
    outermost_reductions,
    placed,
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
"""Pixel by pixel, a work-item takes a few together so that their loads overlap."""

LONG_REDUCTION = 1024
"""From this many steps on, a whole work-group shares each element."""


def pipeline_candidates(pipeline: Pipeline, capabilities: Capabilities) -> Candidates:
    def tiled(shape: Shape) -> GpuKernel:
        return _Tiler(pipeline, shape, capabilities).launch()

    candidates = {str(s): functools.partial(tiled, s) for s in block_shapes(pipeline, capabilities)}
    if len(pipeline.passes) > 1:
        return {**candidates, str(BY_PIXELS): functools.partial(tiled, BY_PIXELS)}
    return {
        **candidates,
        "pixels": functools.partial(_one_item_each, pipeline.roots[0], capabilities),
    }


def _root_writes(root: LoopNest, elements: Sequence[Expr]) -> list[Write]:
    pairs = zip(root.elements, elements, strict=True)
    return [write_of(stage, value, root.position) for stage, value in pairs]


def _with_channels_unrolled(writes: Writes, axes: Sequence[Axis]) -> tuple[Writes, list[Axis]]:
    kept = moving(axes)
    if kept and is_narrow(kept[-1]):
        return unrolled(writes, kept[-1]), kept[:-1]
    return writes, kept


def _one_item_each(root: LoopNest, capabilities: Capabilities) -> GpuKernel:
    writes, axes = _with_channels_unrolled(_root_writes(root, [*root.elements.values()]), root.axes)
    values = [write.value for write in writes]
    steps = [most_steps(each.axes) for each in outermost_reductions(values)]
    is_long = steps and min(steps) >= LONG_REDUCTION and not find(WhileExpr, *values)
    is_total = len(axes) < 2 and capabilities.has_local_memory
    return launch_tiles(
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


class _Tiler:
    def __init__(self, pipeline: Pipeline, shape: Shape, capabilities: Capabilities) -> None:
        if shape is not BY_PIXELS:
            blocks = known(volume(shape.tile)) // known(volume(shape.block))
            size = min(blocks, capabilities.largest_group)
            capabilities = dataclasses.replace(capabilities, group_size=size)
        self._pipeline, self._shape, self._capabilities = pipeline, shape, capabilities
        self._builder = builder = Builder()
        self._halos = shape.halos(pipeline)
        self._kept: Mapping[Tensor, Halo] = dict(by_kept_stage(pipeline, self._halos).items())
        self._tiles: dict[Tensor, Tensor] = {
            stage: builder.allocate(
                known(volume(tile_shape(stage, halo, shape))),
                storage_type(stage.body),
                shared=True,
            )
            for stage, halo in by_kept_stage(pipeline, self._halos).items()
        }
        extents = [axis.extent for axis in pipeline.roots[0].axes[:2]]
        self._counts = [
            (n + size - 1) // size for n, size in zip(extents, shape.tile, strict=False)
        ]
        group = builder.query(Var("group", bounds=(0, 2**31)), "group_id", 0)
        self._seat = seat_in_group(builder, capabilities.group_size)
        in_order = unravel if shape.has_rims else _edges_first
        self._place = list(map(builder.let, in_order(group, self._counts)))

    def launch(self) -> GpuKernel:
        for source in reversed(self._pipeline.kept):
            self._fill(source, self._shape.blocks)
            self._builder.call("barrier")
        for root in self._pipeline.roots:
            self._fill(root, self._shape.blocks)
        kernel = self._builder.finish()
        return GpuKernel(kernel, self._capabilities, volume(self._counts), cooperates=True)

    def _corner(self, halo: Halo) -> list[Expr]:
        return list(map(Span.start, halo, self._place, self._shape.tile))

    def _offset(self, stage: Tensor, position: Sequence[Expr]) -> Expr:
        halo = self._kept[stage]
        cells = map(unwrapped, position, stage.shape)
        local = [at - start for at, start in zip(cells, self._corner(halo), strict=False)]
        return ravel([*local, *position[2:]], tile_shape(stage, halo, self._shape))

    def _from_tile(self, node: Expr) -> Expr | None:
        if not isinstance(node, Load) or node.tensor not in self._tiles:
            return None
        offset = self._offset(node.tensor, node.args)
        return cast(load(self._tiles[node.tensor], (offset,)), node.dtype)

    def _writes(self, computed: LoopNest, cell: Sequence[Expr], pixel: Sequence[Expr]) -> Writes:
        """They differ where a tile wraps around the image."""
        values = [rewrite(element, self._from_tile) for element in computed.elements.values()]
        writes = placed(
            _root_writes(computed, values), dict(zip(computed.axes, pixel, strict=False))
        )
        if computed in self._pipeline.roots:
            return writes
        return [
            Write(self._tiles[s], self._offset(s, [*cell, *computed.position[2:]]), write.value)
            for s, write in zip(computed.elements, writes, strict=True)
        ]

    def _fill(self, computed: LoopNest, blocks: Sequence[tuple[int, int]]) -> None:
        """With the first of these that suits the tile, or else pixel by pixel."""
        if not blocks:
            self._fill_by_pixels(computed)
            return
        with self._fill_if_suited(computed, blocks[0]):
            self._fill(computed, blocks[1:])

    def _fill_if_suited(
        self, computed: LoopNest, block: tuple[int, int]
    ) -> AbstractContextManager[None]:
        """Returns the branch for a tile that such blocks do not suit."""
        builder, halo = self._builder, self._halos[computed]
        sizes = map(Span.size, halo, self._shape.tile)
        blocks = [Axis(size // n) for size, n in zip(sizes, block, strict=True)]
        inner = list(map(Axis, block))
        interior = Interior([*blocks, *inner], blocks[1], self._capabilities.load_bytes)
        runs = [
            Run(corner + number * length, length, as_index(axis.extent))
            for corner, number, length, axis in zip(
                self._corner(halo), blocks, block, computed.axes, strict=False
            )
        ]
        pixel = [run.start + own for run, own in zip(runs, inner, strict=True)]
        is_wanted: Expr = const(True, BOOL)
        for run, index in zip(runs, pixel, strict=True):
            if self._shape.has_rims:
                is_wanted &= interior.assume_whole(run)
            else:
                interior.assume_inside(index, run.extent)
        whole = unrolled(self._writes(computed, pixel, pixel), *inner, *computed.axes[2:])
        writes = interior.in_vectors(interior.without_borders(whole))
        with builder.if_(interior.holds), self._taking_turns([a.extent for a in blocks]) as at:
            place = dict(zip(blocks, at, strict=True))
            with builder.if_(substitute(is_wanted, place)):
                writes = placed(writes, place)
                # A border rule branches, and would keep the loads after it from starting early.
                for rule in filter(is_border, walk(*expressions_of(writes))):
                    builder.let(rule)
                emit(builder, writes)
        return builder.else_()

    def _taking_turns(self, shape: Sequence[Extent]) -> AbstractContextManager[Sequence[Expr]]:
        return taking_turns(self._builder, self._seat, shape)

    def _fill_by_pixels(self, computed: LoopNest) -> None:
        """Spare cells repeat the nearest pixel, so no branch keeps one load from the next."""
        builder, halo, axes = self._builder, self._halos[computed], computed.axes[:2]
        sizes = list(map(Span.size, halo[: len(axes)], self._shape.tile))
        at_once = math.gcd(
            self._shape.block[0] * self._shape.block[1], sizes[0], MOST_PIXELS_AT_ONCE
        )
        with self._taking_turns([sizes[0] // at_once, *sizes[1:]]) as (first, *column):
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
                writes += self._writes(computed, cell, pixel)
            spelled_out, rest = _with_channels_unrolled(writes, computed.axes[2:])
            channel, values_of_rest = fused(rest)
            with builder.loop(0, channel.extent) as c:
                emit(builder, placed(placed(spelled_out, values_of_rest), {channel: c}))
