"""The fused-block template: consecutive layers, a row at a time, through line buffers.

The wide tensors between the layers then stay in a core's cache.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.gemm import TileNest
from foveal.backends.cpu.templates.line_buffers import SlidingWindow, rows_read
from foveal.backends.cpu.vectorize.vector_loops import VectorLoops
from foveal.backends.cpu.vectorize.widths import operations
from foveal.backends.lowering.gemm.contraction import match, match_write
from foveal.backends.lowering.loops.axes import fuse_axes
from foveal.backends.lowering.loops.writes import Writes
from foveal.backends.lowering.partition.footprints import spread
from foveal.backends.lowering.partition.loop_nests import LoopNest, Pipeline
from foveal.backends.lowering.stages import (
    ends_a_layer,
    inline_cheap,
    inline_to_reduction,
    is_constant,
)
from foveal.core.dtypes import FLOAT32
from foveal.graph.fusion.partition import FusedBlock
from foveal.ir.arithmetic import equal
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Load, Reduce, Var
from foveal.ir.index import as_index, volume
from foveal.ir.tensor import Stage, Tensor, stage_over
from foveal.ir.traverse import find, hinted, reduces, replace, substitute, upstream

FEWEST_ROWS_PER_THREAD = 6
"""Twice the rows that a strip needs for each row of its halo, and for one more."""


def is_worth_grouping(block: FusedBlock, target: Target) -> bool:
    """Whether a fused block should be one group, because its wide tensor could crowd the cache.

    Integer tensors are a quarter as large, and mostly fit as they are.
    """
    layers = [layer for layer in block if layer]
    weights = sum(value.type.nbytes for layer in layers for value in layer.inputs[1:])
    widens = block.window.output.shape[-1] > block.projection.output.shape[-1]
    return (
        block.is_depthwise
        and all(layer.output.dtype is FLOAT32 for layer in layers)
        and hinted(weights) <= target.cache_bytes // 4
        and _crowds_the_cache(hinted(block.window.inputs[0].type.nbytes), target)
        and (widens or not block.expansion)
    )


def _crowds_the_cache(size: int, target: Target, threads: int = 1) -> bool:
    return size > threads * target.cache_bytes // 2


def lower_depth_first(stage: Stage, target: Target, threads: int) -> CpuLaunch | None:
    """A kernel for the stage and the layers before it, if any is better local than stored."""
    if stage.rank != 4 or sum(map(reduces, upstream(stage))) < 2:
        return None
    image = Var("image", bounds=stage.axes[0].bounds)
    pipeline = Pipeline(
        [LoopNest(stage.axes[1:], {stage: _element(stage, image)}, (as_index(image),))]
    )
    while source := _local_source(pipeline.loop_nests[-1], image, target, threads):
        pipeline.local_nests.append(source)
    if not pipeline.local_nests or any(map(_is_batched_product, upstream(stage))):
        return None
    return _launch(pipeline, stage.axes[0], image, target)


def _is_batched_product(tensor: Tensor) -> bool:
    """Whether its right operand varies by image or row, so that no one packing serves them all."""
    if not isinstance(tensor, Stage) or not reduces(tensor):
        return False
    matched = match(tensor, tensor.body)
    return matched is not None and not matched.right.free.isdisjoint(tensor.axes[:2])


def _element(stage: Stage, image: Var) -> Expr:
    body = inline_to_reduction(stage)
    body = body if match(stage, body) else inline_cheap(body)
    return substitute(body, {stage.axes[0]: as_index(image)})


def _local_source(reader: LoopNest, image: Var, target: Target, threads: int) -> LoopNest | None:
    """The layer before `reader` as a local stage, if that pays. `reader` is changed to read it."""
    ((result, element),) = reader.elements.items()
    reads = [a for a in reader.loads() if ends_a_layer(a.tensor) and not is_constant(a.tensor)]
    if len(reads) != 1 or len(find(Reduce, element)) != 1 or not _is_read_by_rows(reads[0], reader):
        return None
    (read,) = reads
    source = read.tensor
    assert isinstance(source, Stage)
    rows = stage_over(source.axes[1:], _element(source, image))
    in_rows = rows[read.args[1:]]
    assert isinstance(in_rows, Load)
    halo = spread(rows_read(in_rows, reader), reader.axes[0], source.shape[1])
    if (
        halo is None
        or read.args[0] is not as_index(image)
        or not _pays(source, halo, target, threads)
    ):
        return None
    reader.elements = {result: replace(element, {read: in_rows})}
    return LoopNest(rows.axes, {rows: rows.body})


def _is_read_by_rows(read: Load, reader: LoopNest) -> bool:
    if read.tensor.rank != 4 or read.dtype is not FLOAT32:
        return False
    steps = [axis for axis in find(Axis, read.args[1]) if axis is not reader.axes[0]]
    return all(axis not in reader.axes and isinstance(axis.extent, int) for axis in steps)


def _pays(source: Stage, halo: int, target: Target, threads: int) -> bool:
    """Whether the stage would overflow the cache though its line buffer fits, in tall strips."""
    images, height, *row = map(hinted, source.shape)
    row_bytes = row[0] * row[1] * source.dtype.size
    return (
        _crowds_the_cache(images * height * row_bytes, target, threads)
        and (halo + 1) * row_bytes <= target.cache_bytes // 2
        and (threads == 1 or images * height >= threads * FEWEST_ROWS_PER_THREAD * (halo + 1) // 2)
    )


def _launch(pipeline: Pipeline, batch: Axis, image: Var, target: Target) -> CpuLaunch:
    builder = Builder()

    def row(writes: Writes, axes: Sequence[Axis]) -> Extent:
        if contraction := match_write(writes[0], axes):
            nest = TileNest(contraction, target)
            nest.emit_all(builder)
            return nest.cost
        loops = VectorLoops(builder, target, writes, axes)
        loops.run(writes, axes)
        return volume(axis.extent for axis in axes) * operations(writes) // loops.lanes

    window, y = SlidingWindow(pipeline, builder, row), pipeline.roots[0].axes[0]
    task, position = fuse_axes([batch, y])
    with builder.loop(FIRST_TASK, END_TASK, task):
        builder.define(image, position[batch])
        with builder.if_(equal(position[y], 0)):
            window.empty()
        window.compute_row(builder.let(position[y], within=y))
    cost = batch.extent * window.cost
    return CpuLaunch(builder.finish(), target, task.extent, cost, window.fewest_rows)
