"""The fused-block template: a work-group takes a tile of pixels through several layers.

The layers are a window and the pointwise contraction that reads it, and perhaps one more
contraction before them, as in an inverted residual or a bottleneck. What each reads of the one
before stays in local memory. The GEMM or the map template writes each layer.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.mma_atoms import atom_for
from foveal.backends.gpu.gemm.operand_loads import BANK_BYTES
from foveal.backends.gpu.gemm.template import GemmTiler
from foveal.backends.gpu.gemm.tilings import problem_of, tiling_within_a_group
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.map import MOST_UNROLLED_STEPS, MapTiler
from foveal.backends.gpu.work_items import dealt_out, query_local_id
from foveal.backends.lowering.gemm.contraction import match
from foveal.backends.lowering.gemm.products import sum_in_float
from foveal.backends.lowering.loops.axes import StripMining
from foveal.backends.lowering.loops.summation import most_steps
from foveal.backends.lowering.loops.writes import Write, emit, substitute_writes
from foveal.backends.lowering.stages import (
    ends_a_layer,
    flatten,
    inline_cheap,
    inline_to_reduction,
    is_constant,
    store_address,
)
from foveal.graph.fusion.partition import FusedBlock, taps_of
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Load, Reduce, Var
from foveal.ir.index import as_index, known, ravel, split, unravel, volume, weighted_sum
from foveal.ir.tensor import Stage, Tensor, load, position_of, stage_over
from foveal.ir.traverse import find, hinted, reduces, replace, substitute, upstream

TILE_SIZES = ((8, 16), (8, 8), (4, 8), (4, 7), (4, 4), (2, 4), (2, 2))
"""Rows and columns of the last layer's result, from the least repeated work to the most groups."""

_SPLIT_K_BYTES = 8 * 1024
"""The local memory that is left free for the last layer's split sums."""

_MOST_WEIGHT_BYTES = 640 * 1024
"""The size of weights beyond which each work-group's reading of all of them outlasts a launch."""

_ELEMENTS_PER_LAUNCH = 8
"""Roughly how many elements each work-item of a busy device computes in a launch's time."""


@dataclass(frozen=True)
class _BlockLayer:
    """One layer of a fused block."""

    stage: Stage
    body: Expr
    """The stage's element, with its one reduction inlined."""
    read: Load | None
    """Where that reduction reads the layer before."""
    is_contraction: bool


def _layer(stage: Stage) -> _BlockLayer | None:
    """The stage as a layer, if it is a plain contraction or a small window of fixed sizes."""
    body = inline_to_reduction(stage)
    if not find(Reduce, body):  # Padding lies between the stage and its reduction.
        results = (each for each in find(Load, body) if ends_a_layer(each.tensor))
        body = replace(body, {access: _inlined(access) for access in results})
    reductions = find(Reduce, body)
    if len(reductions) != 1 or stage.rank != 4:
        return None
    if not all(isinstance(axis.extent, int) for axis in (*stage.axes[1:], *reductions[0].axes)):
        return None
    reads = [each for each in find(Load, body) if _follows_a_layer(each.tensor)]
    if len(reads) > 1 or not set(reads) <= set(find(Load, reductions[0].term)):
        return None
    contraction = match(stage, body)
    if contraction:
        is_plain = not contraction.batch and contraction.column is stage.axes[-1]
    else:
        is_plain = most_steps(reductions[0].axes) <= MOST_UNROLLED_STEPS
    read = next(iter(reads), None)
    return _BlockLayer(stage, body, read, bool(contraction)) if is_plain else None


def _inlined(access: Load) -> Expr:
    """The element that a load reads, with its stage's reduction inlined."""
    source = access.tensor
    assert isinstance(source, Stage)
    return substitute(
        inline_to_reduction(source), dict(zip(source.axes, position_of(access), strict=True))
    )


def _follows_a_layer(tensor: Tensor) -> bool:
    """Whether computing the tensor takes a reduction at run time."""
    return not is_constant(tensor) and any(map(reduces, upstream(tensor)))


def _layers_of(stage: Stage) -> list[_BlockLayer] | None:
    """All the layers that lead to the stage, the last first, if they suit this template."""
    layers: list[_BlockLayer] = []
    source: Tensor = stage
    for is_window in (False, True, False):
        layer = _layer(source) if isinstance(source, Stage) else None
        if not layer or not (layer.is_contraction or is_window):
            return None
        layers.append(layer)
        if layer.read is None:
            return layers if len(layers) > 1 else None
        source = layer.read.tensor
    return None


@dataclass(frozen=True)
class _LayerTile:
    """The part of a layer that one work-group computes."""

    layer: _BlockLayer
    corner: Sequence[Expr]
    axes: tuple[Axis, ...]

    @property
    def position(self) -> dict[Axis, Expr]:
        places = zip(self.layer.stage.axes, self.corner, self.axes, strict=True)
        return {axis: corner + own for axis, corner, own in places}

    @property
    def shape(self) -> list[int]:
        return [known(axis.extent) for axis in self.axes]

    @functools.cached_property
    def padded_shape(self) -> list[int]:
        """Its shape in local memory, where neighbouring pixels start in different banks."""
        (*pixels, channels), size = self.shape, self.layer.stage.dtype.size
        return [*pixels, channels + (channels * size % BANK_BYTES == 0) * BANK_BYTES // 2 // size]

    @property
    def nbytes(self) -> int:
        return known(volume(self.padded_shape)) * self.layer.stage.dtype.size + BANK_BYTES

    def source_tile(self, source: _BlockLayer, corners: Sequence[Var]) -> _LayerTile | None:
        """The tile of the layer before that this one reads, or `None` if it has no fixed shape."""
        assert self.layer.read is not None
        corner, axes = [], []
        for index in position_of(self.layer.read):
            index = substitute(index, self.position)
            terms, _ = split(index)
            moving = weighted_sum((term, w) for term, w in terms.items() if term in corners)
            if not (index - moving).free.isdisjoint(corners):
                return None
            low, high = map(int, (index - moving).bounds)
            corner.append(moving + low)
            axes.append(Axis(high - low + 1))
        return _LayerTile(source, corner, tuple(axes))


class BlockTile:
    """What one work-group computes of a fused block: a tile of each layer, the last first.

    `corners` stand for the image, row and column at which the last layer's tile starts. Its `str`
    goes into tuning labels.
    """

    def __init__(self, layer_tiles: Sequence[_LayerTile], corners: Sequence[Var]) -> None:
        self.layer_tiles, self._corners = layer_tiles, corners
        last = layer_tiles[0]
        self._blocks = list(map(StripMining, last.layer.stage.shape[:3], last.shape))
        self.groups = volume(each.count for each in self._blocks)
        self.nbytes = sum(tile.nbytes for tile in layer_tiles[1:])

    def __str__(self) -> str:
        return "{1}x{2} patch".format(*self.layer_tiles[0].shape)

    def lower(self, capabilities: Capabilities) -> GpuKernel:
        """The kernel, which computes the layers in order with a barrier between them."""
        builder, size = Builder(), capabilities.group_size
        group = builder.query(Var("group", bounds=Axis(self.groups).bounds), "group_id", 0)
        local_id = query_local_id(builder, size)
        numbers = unravel(group, [each.count for each in self._blocks])
        corners = dict(
            zip(self._corners, map(StripMining.start, self._blocks, numbers), strict=True)
        )
        spare = dataclasses.replace(
            capabilities, local_bytes=capabilities.local_bytes - self.nbytes - BANK_BYTES
        )
        local: tuple[_LayerTile, Tensor] | None = None
        for tile in reversed(self.layer_tiles):
            stage, body = tile.layer.stage, _element(tile, local)
            target: Tensor
            if tile is self.layer_tiles[0]:
                target, offset = store_address(stage, [*tile.position.values()])
            else:
                target = builder.allocate(
                    known(volume(tile.padded_shape)), stage.dtype, shared=True
                )
                offset, local = ravel(tile.axes, tile.padded_shape), (tile, target)
            (write,) = substitute_writes([Write(target, offset, body)], corners)
            if not tile.layer.is_contraction:
                _emit_map(builder, local_id, write, tile.axes, spare)
            elif target is stage:
                _emit_gemm(builder, local_id, write, tile.axes, spare)
            else:
                _emit_gemm(
                    builder, local_id, write, tile.axes, dataclasses.replace(spare, local_bytes=0)
                )
            if target is not stage:
                builder.call("barrier")
        return GpuKernel(builder.finish(), capabilities, self.groups, cooperates=True)


def _element(tile: _LayerTile, local: tuple[_LayerTile, Tensor] | None) -> Expr:
    """The layer's element along the tile's own axes, reading the one before in local memory."""
    layer, body = tile.layer, tile.layer.body
    if local and layer.read is not None:
        source, scratch = local
        within = [
            at - corner for at, corner in zip(position_of(layer.read), source.corner, strict=True)
        ]
        body = replace(body, {layer.read: load(scratch, (ravel(within, source.padded_shape),))})
    if not layer.is_contraction:
        body = sum_in_float(inline_cheap(body), layer.stage.axes)
    return substitute(body, tile.position)


def _emit_map(
    builder: Builder, local_id: Expr, write: Write, axes: Sequence[Axis], capabilities: Capabilities
) -> None:
    whole = MapTiler(write._replace(value=flatten(write.value)), axes, capabilities)
    writes, blocks = whole.cut(whole.tiles(busy_items=capabilities.group_size)[0])
    with dealt_out(builder, local_id, [axis.extent for axis in blocks]) as position:
        emit(builder, substitute_writes(writes, dict(zip(blocks, position, strict=True))))


def _emit_gemm(
    builder: Builder, local_id: Expr, write: Write, axes: Sequence[Axis], capabilities: Capabilities
) -> None:
    contraction = match(stage_over(axes, write.value), write.value)
    assert contraction is not None
    stored = write._replace(value=contraction.write.value)
    contraction = dataclasses.replace(contraction, write=stored).with_left_inlined()
    atom = atom_for(contraction, capabilities)
    tiling = tiling_within_a_group(problem_of(contraction, atom), capabilities)
    tiler = GemmTiler(contraction, atom, tiling, capabilities)
    with builder.loop(0, tiler.column_blocks) as column, builder.loop(0, tiler.row_blocks) as row:
        tiler.emit(builder, local_id, row, column, {})
        if tiling.splits > 1 and tiler.column_blocks * tiler.row_blocks != 1:
            builder.call("barrier")


def _block_tile(layers: Sequence[_BlockLayer], rows: int, columns: int) -> BlockTile | None:
    """The tile for up to so many rows and columns of results, if the layers allow one."""
    images, height, width, channels = layers[0].stage.shape
    shape = (1, min(rows, known(height)), min(columns, known(width)))
    corners = [
        Var("corner", bounds=Axis(extent - own + 1).bounds)
        for extent, own in zip((images, height, width), shape, strict=True)
    ]
    layer_tiles = [
        _LayerTile(
            layers[0], [*map(as_index, corners), as_index(0)], tuple(map(Axis, (*shape, channels)))
        )
    ]
    for source in layers[1:]:
        if not (tile := layer_tiles[-1].source_tile(source, corners)):
            return None
        if tile.shape[-1] != source.stage.shape[-1]:
            return None
        layer_tiles.append(tile)
    # Were the last layer a window too, neighbouring tiles would repeat too much.
    is_pointwise = layer_tiles[0].shape[:-1] == layer_tiles[1].shape[:-1]
    return BlockTile(layer_tiles, corners) if is_pointwise else None


def fitting_block_tiles(stage: Stage, capabilities: Capabilities) -> list[BlockTile]:
    """The tiles that fit in local memory, or none if the stage does not end a fused block.

    The largest that still gives most units a work-group comes first.
    """
    layers = _layers_of(stage) if capabilities.has_local_memory else None
    if not layers:
        return []
    # Tiles repeat the expansion along their edges, which only a saved launch can repay.
    if hinted(layers[1].stage.size) > _ELEMENTS_PER_LAUNCH * capabilities.busy_items:
        if layers[1].is_contraction:  # A dense window's result is cheap to store beside its work.
            return []
        layers = layers[:2]
    tiles = filter(None, (_block_tile(layers, *shape) for shape in TILE_SIZES))
    room = capabilities.local_bytes - _SPLIT_K_BYTES
    fitting = list({str(each): each for each in tiles if each.nbytes <= room}.values())
    return sorted(fitting, key=lambda each: -min(hinted(each.groups), capabilities.units * 3 // 4))


def is_worth_fusing(block: FusedBlock, capabilities: Capabilities) -> bool:
    """Whether the block's window and weights are small enough, and its smallest tile fits.

    The size of the image plays no part, so that a network's groups serve for all its shapes.
    """
    source, result, taps = block.window.inputs[0], block.window.output, taps_of(block.window)
    area = taps if block.is_depthwise else taps // source.shape[-1]
    if not capabilities.has_local_memory or not 1 < area <= MOST_UNROLLED_STEPS:
        return False
    weights = sum(taps_of(layer) * layer.output.shape[-1] for layer in block if layer)
    side, stride = TILE_SIZES[-1][0], math.ceil(hinted(source.shape[2]) / hinted(result.shape[2]))
    reach = bool(block.expansion) * ((side - 1) * stride + math.isqrt(area))
    needed = sum(
        width**2 * (value.shape[-1] * value.dtype.size + BANK_BYTES // 2) + BANK_BYTES
        for width, value in ((side, result), (reach, source))
    )
    fits = needed <= capabilities.local_bytes - _SPLIT_K_BYTES
    return fits and weights * result.dtype.size <= _MOST_WEIGHT_BYTES


def block_candidates(tiles: Sequence[BlockTile], capabilities: Capabilities) -> Candidates:
    """A candidate for each tile, with the default and with the largest work-group."""
    sizes = [capabilities.group_size, capabilities.largest_group]
    if hinted(tiles[0].groups) <= capabilities.units:
        sizes.reverse()  # No other work-group is there to fill the unit.
    return {
        f"{tile}, group {size}": functools.partial(
            tile.lower, dataclasses.replace(capabilities, group_size=size)
        )
        for size in sizes
        for tile in tiles
    }
