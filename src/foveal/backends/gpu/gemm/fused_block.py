"""Several layers in one kernel: a work-group takes a patch of pixels through all of them.

The layers are a window and the pointwise contraction that reads it, and perhaps one more
contraction before them, as in an inverted residual or a bottleneck. What each reads of the one
before stays in local memory. Every layer is written by its own template.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.mma_atoms import multiplier_for
from foveal.backends.gpu.gemm.operand_loads import BANK_BYTES
from foveal.backends.gpu.gemm.template import Tiler
from foveal.backends.gpu.gemm.tilings import problem_of, tiling_within_a_group
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.map import MOST_UNROLLED_STEPS, Map
from foveal.backends.gpu.work_items import seat_in_group, taking_turns
from foveal.backends.lowering.gemm.contraction import match
from foveal.backends.lowering.gemm.products import sum_in_float
from foveal.backends.lowering.loops.axes import Blocks
from foveal.backends.lowering.loops.summation import most_steps
from foveal.backends.lowering.loops.writes import Write, emit, placed
from foveal.backends.lowering.partition.stages import (
    absorb,
    ends_a_layer,
    flatten,
    inline_cheap,
    is_constant,
    store_address,
)
from foveal.graph.fusion.partition import FusedBlock, taps_of
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Load, Reduce, Var
from foveal.ir.index import as_index, known, ravel, split, unravel, volume, weighted_sum
from foveal.ir.tensor import Stage, Tensor, load, position_of, stage_over
from foveal.ir.traverse import find, likely, reduces, replace, substitute, upstream

PATCHES = ((8, 16), (8, 8), (4, 8), (4, 7), (4, 4), (2, 4), (2, 2))
"""Rows and columns of the last layer's result, from the least repeated work to the most groups."""

_ROOM_TO_SHARE_SUMS = 8 * 1024

_MOST_WEIGHT_BYTES = 640 * 1024
"""Every work-group reads all the weights. Beyond this, that takes longer than another launch."""

_ELEMENTS_PER_LAUNCH = 8
"""Roughly how many each work-item of a busy device computes in the time that a launch takes."""


@dataclass(frozen=True)
class Layer:
    stage: Stage
    body: Expr
    """With its one reduction inlined."""
    read: Load | None
    """Where that reduction reads the layer before."""
    is_contraction: bool


def _layer(stage: Stage) -> Layer | None:
    body = absorb(stage)
    if not find(Reduce, body):  # Padding lies between the stage and its reduction.
        results = (each for each in find(Load, body) if ends_a_layer(each.tensor))
        body = replace(body, {access: _absorbed(access) for access in results})
    reductions = find(Reduce, body)
    if len(reductions) != 1 or stage.rank != 4:
        return None
    if not all(isinstance(axis.extent, int) for axis in (*stage.axes[1:], *reductions[0].axes)):
        return None
    reads = [each for each in find(Load, body) if _follows_a_layer(each.tensor)]
    if len(reads) > 1 or not set(reads) <= set(find(Load, reductions[0].term)):
        return None
    product = match(stage, body)
    if product:
        is_plain = not product.batch and product.column is stage.axes[-1]
    else:
        is_plain = most_steps(reductions[0].axes) <= MOST_UNROLLED_STEPS
    return Layer(stage, body, next(iter(reads), None), bool(product)) if is_plain else None


def _absorbed(access: Load) -> Expr:
    source = access.tensor
    assert isinstance(source, Stage)
    return substitute(absorb(source), dict(zip(source.axes, position_of(access), strict=True)))


def _follows_a_layer(tensor: Tensor) -> bool:
    return not is_constant(tensor) and any(map(reduces, upstream(tensor)))


def layers_of(stage: Stage) -> list[Layer] | None:
    """All the layers that lead to the stage, the last first, if they suit this template."""
    layers: list[Layer] = []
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
class _Region:
    """The part of a layer that one work-group computes."""

    layer: Layer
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
        """Neighbouring pixels start in different banks."""
        (*pixels, channels), size = self.shape, self.layer.stage.dtype.size
        return [*pixels, channels + (channels * size % BANK_BYTES == 0) * BANK_BYTES // 2 // size]

    @property
    def nbytes(self) -> int:
        return known(volume(self.padded_shape)) * self.layer.stage.dtype.size + BANK_BYTES

    def source_region(self, source: Layer, corners: Sequence[Var]) -> _Region | None:
        """`None` unless what is read moves rigidly with the patch."""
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
        return _Region(source, corner, tuple(axes))


class Patch:
    def __init__(self, regions: Sequence[_Region], corners: Sequence[Var]) -> None:
        self.regions, self._corners = regions, corners
        last = regions[0]
        self._blocks = list(map(Blocks, last.layer.stage.shape[:3], last.shape))
        self.groups = volume(each.count for each in self._blocks)
        self.nbytes = sum(region.nbytes for region in regions[1:])

    def __str__(self) -> str:
        return "{1}x{2} patch".format(*self.regions[0].shape)

    def launch(self, capabilities: Capabilities) -> GpuKernel:
        builder, size = Builder(), capabilities.group_size
        group = builder.query(Var("group", bounds=Axis(self.groups).bounds), "group_id", 0)
        seat = seat_in_group(builder, size)
        numbers = unravel(group, [each.count for each in self._blocks])
        corners = dict(zip(self._corners, map(Blocks.start, self._blocks, numbers), strict=True))
        spare = dataclasses.replace(
            capabilities, local_bytes=capabilities.local_bytes - self.nbytes - BANK_BYTES
        )
        kept: tuple[_Region, Tensor] | None = None
        for region in reversed(self.regions):
            stage, body = region.layer.stage, _element(region, kept)
            target: Tensor
            if region is self.regions[0]:
                target, offset = store_address(stage, [*region.position.values()])
            else:
                target = builder.allocate(
                    known(volume(region.padded_shape)), stage.dtype, shared=True
                )
                offset, kept = ravel(region.axes, region.padded_shape), (region, target)
            (write,) = placed([Write(target, offset, body)], corners)
            if not region.layer.is_contraction:
                _emit_map(builder, seat, write, region.axes, spare)
            elif target is stage:
                _emit_contraction(builder, seat, write, region.axes, spare)
            else:
                _emit_contraction(
                    builder, seat, write, region.axes, dataclasses.replace(spare, local_bytes=0)
                )
            if target is not stage:
                builder.call("barrier")
        return GpuKernel(builder.finish(), capabilities, self.groups, cooperates=True)


def _element(region: _Region, kept: tuple[_Region, Tensor] | None) -> Expr:
    """The layer's element along the region's own axes, from the kept region of the one before."""
    layer, body = region.layer, region.layer.body
    if kept and layer.read is not None:
        source, scratch = kept
        within = [
            at - corner for at, corner in zip(position_of(layer.read), source.corner, strict=True)
        ]
        body = replace(body, {layer.read: load(scratch, (ravel(within, source.padded_shape),))})
    if not layer.is_contraction:
        body = sum_in_float(inline_cheap(body), layer.stage.axes)
    return substitute(body, region.position)


def _emit_map(
    builder: Builder, seat: Expr, write: Write, axes: Sequence[Axis], capabilities: Capabilities
) -> None:
    whole = Map(dataclasses.replace(write, value=flatten(write.value)), axes, capabilities)
    writes, blocks = whole.cut(whole.tiles(busy_items=capabilities.group_size)[0])
    with taking_turns(builder, seat, [axis.extent for axis in blocks]) as position:
        emit(builder, placed(writes, dict(zip(blocks, position, strict=True))))


def _emit_contraction(
    builder: Builder, seat: Expr, write: Write, axes: Sequence[Axis], capabilities: Capabilities
) -> None:
    product = match(stage_over(axes, write.value), write.value)
    assert product is not None
    stored = dataclasses.replace(write, value=product.write.value)
    product = dataclasses.replace(product, write=stored).with_left_inlined()
    multiplier = multiplier_for(product, capabilities)
    tiling = tiling_within_a_group(problem_of(product, multiplier), capabilities)
    tiler = Tiler(product, multiplier, tiling, capabilities)
    with builder.loop(0, tiler.column_blocks) as column, builder.loop(0, tiler.row_blocks) as row:
        tiler.emit(builder, seat, row, column, {})
        if tiling.shares > 1 and tiler.column_blocks * tiler.row_blocks != 1:
            builder.call("barrier")


def _patch(layers: Sequence[Layer], rows: int, columns: int) -> Patch | None:
    images, height, width, channels = layers[0].stage.shape
    shape = (1, min(rows, known(height)), min(columns, known(width)))
    corners = [
        Var("corner", bounds=Axis(extent - own + 1).bounds)
        for extent, own in zip((images, height, width), shape, strict=True)
    ]
    regions = [
        _Region(
            layers[0], [*map(as_index, corners), as_index(0)], tuple(map(Axis, (*shape, channels)))
        )
    ]
    for source in layers[1:]:
        if not (region := regions[-1].source_region(source, corners)):
            return None
        if region.shape[-1] != source.stage.shape[-1]:
            return None
        regions.append(region)
    # Were the last layer a window too, neighbouring patches would repeat too much.
    return Patch(regions, corners) if regions[0].shape[:-1] == regions[1].shape[:-1] else None


def fitting_patches(stage: Stage, capabilities: Capabilities) -> list[Patch]:
    """The largest that still gives most units a work-group comes first."""
    layers = layers_of(stage) if capabilities.has_local_memory else None
    if not layers:
        return []
    # Patches repeat the expansion along their edges, which only a saved launch can repay.
    if likely(layers[1].stage.size) > _ELEMENTS_PER_LAUNCH * capabilities.busy_items:
        if layers[1].is_contraction:  # Nor is its result large beside the work that it takes.
            return []
        layers = layers[:2]
    patches = filter(None, (_patch(layers, *shape) for shape in PATCHES))
    room = capabilities.local_bytes - _ROOM_TO_SHARE_SUMS
    fitting = list({str(each): each for each in patches if each.nbytes <= room}.values())
    return sorted(fitting, key=lambda each: -min(likely(each.groups), capabilities.units * 3 // 4))


def is_worth_patches(block: FusedBlock, capabilities: Capabilities) -> bool:
    """The size of the image plays no part, so that a network's groups serve for all its shapes."""
    source, result, taps = block.window.inputs[0], block.window.output, taps_of(block.window)
    area = taps if block.is_depthwise else taps // source.shape[-1]
    if not capabilities.has_local_memory or not 1 < area <= MOST_UNROLLED_STEPS:
        return False
    weights = sum(taps_of(layer) * layer.output.shape[-1] for layer in block if layer)
    side, stride = PATCHES[-1][0], math.ceil(likely(source.shape[2]) / likely(result.shape[2]))
    reach = bool(block.expansion) * ((side - 1) * stride + math.isqrt(area))
    kept = sum(
        width**2 * (value.shape[-1] * value.dtype.size + BANK_BYTES // 2) + BANK_BYTES
        for width, value in ((side, result), (reach, source))
    )
    fits = kept <= capabilities.local_bytes - _ROOM_TO_SHARE_SUMS
    return fits and weights * result.dtype.size <= _MOST_WEIGHT_BYTES


def patch_candidates(patches: Sequence[Patch], capabilities: Capabilities) -> Candidates:
    sizes = [capabilities.group_size, capabilities.largest_group]
    if likely(patches[0].groups) <= capabilities.units:
        sizes.reverse()  # No other work-group is there to fill the unit.
    return {
        f"{patch}, group {size}": functools.partial(
            patch.launch, dataclasses.replace(capabilities, group_size=size)
        )
        for size in sizes
        for patch in patches
    }
