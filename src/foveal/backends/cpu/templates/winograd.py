"""The Winograd template: dense 3x3 convolutions in float32, by minimal filtering of tiles.

A task takes a block of tiles and a panel of output channels through the products and back to
pixels, all in one core's cache. The tasks of a block share its transformed input. A tile whose
products dwarf any of its results has lost digits, and is summed again directly.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

import numpy as np

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK, THREADS, WORKER
from foveal.backends.cpu.isel.prefetching import with_prefetching
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.gemm import best_tile, emit_tile
from foveal.backends.lowering.gemm.contraction import Contraction
from foveal.backends.lowering.gemm.winograd import FILTERS, TAPS, MinimalFilter, along_both_axes
from foveal.backends.lowering.loops.axes import (
    StripMining,
    ceil_divide,
    fuse_axes,
    lane_numbers,
    non_unit_axes,
    power_of_two_below,
)
from foveal.backends.lowering.loops.summation import LONGEST_GEMM_RUN
from foveal.backends.lowering.loops.writes import Write, emit, substitute_writes, unrolled
from foveal.backends.lowering.stages import flatten, inline_cheap, reads_only_constants
from foveal.backends.protocol import WinogradWork
from foveal.core.dtypes import BOOL, FLOAT32
from foveal.ir.arithmetic import clamp, const, fold_lanes, is_nan, minimum, multiply_add, not_equal
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Load
from foveal.ir.index import as_index, known, ravel
from foveal.ir.intrinsics import all_lanes
from foveal.ir.tensor import (
    ConstTensor,
    Tensor,
    WeightPlaceholder,
    const_tensor,
    load,
    reduce_over,
    stage_over,
)
from foveal.ir.traverse import hinted, rewrite, substitute

Position: TypeAlias = dict[Axis, Expr]

FEWEST_CHANNELS = 8

MOST_CANCELLATION = 16
"""How many times smaller than its tile's products, in root mean square, a result may be."""

COST_OF_A_WEIGHT = 10
"""The multiply-adds that a core could do while a vector of weights comes from memory."""

COST_OF_A_TRANSFORM = 9
"""The cost of each vector that goes into the products or comes out of them."""

LEAST_GAIN = 1.3

FEWEST_TILES_IN_A_BLOCK = 25
"""The smallest block that is worth reading all the weights again for."""

_SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)

TILES_ACROSS_A_WIDE_PANEL = 4
"""The register tiles across a panel, where each panel reads a block that overflows the cache."""


def lower_winograd(contraction: Contraction, target: Target) -> CpuLaunch | None:
    """The kernel, if the contraction is such a convolution and is clearly quicker this way."""
    if not _is_dense_3x3(contraction):
        return None
    lanes = target.lanes(FLOAT32)
    best = min(FILTERS, key=lambda each: _cost(contraction, each, lanes))
    direct = (
        contraction.row_count * contraction.steps * ceil_divide(contraction.column_count, lanes)
    )
    if _cost(contraction, best, lanes) * LEAST_GAIN > direct:
        return None
    return _WinogradNest(contraction, best, target).launch()


def _is_dense_3x3(contraction: Contraction) -> bool:
    if contraction.batch or len(contraction.rows) < 2 or len(contraction.depth) != 3:
        return False
    *taps, channel = contraction.depth
    sliding = list(zip(contraction.rows[-2:], taps, strict=True))
    slid = {**{axis: axis + tap for axis, tap in sliding}, **dict.fromkeys(taps, as_index(0))}
    channels = (channel.extent, contraction.column.extent)
    return (
        contraction.total.dtype is FLOAT32
        and all(tap.extent == TAPS for tap in taps)
        and all(isinstance(count, int) and count >= FEWEST_CHANNELS for count in channels)
        and substitute(contraction.left, slid) is contraction.left
        and reads_only_constants(contraction.right)
    )


def _tile_axes(contraction: Contraction, side: int) -> list[Axis]:
    """The axes that choose a tile: any batch, then the rows and the columns of tiles."""
    *images, y, x = contraction.rows
    return [*images, *(Axis(StripMining(axis.extent, side).count) for axis in (y, x))]


def _cost(contraction: Contraction, form: MinimalFilter, lanes: int) -> float:
    tiles = hinted(fuse_axes(_tile_axes(contraction, form.results))[0].extent)
    inputs, vectors = (
        known(contraction.depth[-1].extent),
        ceil_divide(contraction.column_count, lanes),
    )
    hidden, shown = sorted((tiles, COST_OF_A_WEIGHT))
    transforms = tiles * (ceil_divide(inputs, lanes) + vectors) * COST_OF_A_TRANSFORM
    return form.size**2 * (inputs * vectors * (shown + hidden / 4) + transforms)


def _vectors_of(count: int, target: Target) -> StripMining:
    return StripMining(count, min(target.lanes(FLOAT32), power_of_two_below(count)))


def _sample(
    contraction: Contraction, corner: Position, steps: Sequence[Extent], channels: Expr
) -> Expr:
    """The input so far down and across a tile. One that overhangs repeats the last samples."""
    *taps, channel = contraction.depth
    at = {**corner, **dict.fromkeys(taps, as_index(0)), channel: channels}
    for axis, step in zip(contraction.rows[-2:], steps, strict=True):
        at[axis] = minimum(corner[axis] + step, axis.extent + TAPS - 2)
    return flatten(inline_cheap(substitute(contraction.left, at)))


def _without_a_copy(node: Expr) -> Expr | None:
    """Reads weights in the order in which they already lie, so that none are held twice."""
    if not isinstance(node, Load) or not isinstance(
        weights := node.tensor, ConstTensor | WeightPlaceholder
    ):
        return None
    axes = [Axis(extent) for extent in weights.shape]
    as_it_lies = stage_over([axes[axis] for axis in weights.order], weights[axes])
    return as_it_lies[[node.args[axis] for axis in weights.order]]


class _DirectSums:
    """The fallback for a tile that minimal filtering would spoil: direct sums, in registers.

    That is seldom needed, so a thread packs a panel's weights only when it first is.
    """

    def __init__(
        self,
        builder: Builder,
        contraction: Contraction,
        side: int,
        panels: StripMining,
        target: Target,
    ) -> None:
        self._builder, self._contraction, self._side, self._target = (
            builder,
            contraction,
            side,
            target,
        )
        self._panels, self._vectors = panels, _vectors_of(panels.size, target)
        depth = [axis.extent for axis in contraction.depth]
        self._weights = Tensor((THREADS, self._vectors.count, *depth, self._vectors.size), FLOAT32)
        self._samples = Tensor((THREADS, side + TAPS - 1, side + TAPS - 1, depth[-1]), FLOAT32)
        self._packed = builder.variable(as_index(-1), "packed")

    def _weight_offset(self, vector: Expr, lane: Expr) -> Expr:
        return ravel((WORKER, vector, *self._contraction.depth, lane), self._weights.shape)

    def _pack(self, panel: Expr) -> None:
        builder, contraction, vectors = self._builder, self._contraction, self._vectors
        lanes = lane_numbers(vectors.size)
        with builder.loop(0, vectors.count) as vector, builder.loops(contraction.depth):
            columns = self._panels.start(panel) + vectors.start(vector) + lanes
            weights = substitute(
                rewrite(contraction.right, _without_a_copy), {contraction.column: columns}
            )
            builder.store(self._weights, self._weight_offset(vector, lanes), flatten(weights))

    def _copy_samples(self, corner: Position) -> None:
        builder, steps = self._builder, [Axis(n) for n in self._samples.shape[1:3]]
        vectors = _vectors_of(self._samples.known_extent(-1), self._target)
        with builder.loops(steps), builder.loop(0, vectors.count) as vector:
            channels = vectors.start(vector) + lane_numbers(vectors.size)
            offset = ravel((WORKER, *steps, channels), self._samples.shape)
            builder.store(
                self._samples, offset, _sample(self._contraction, corner, steps, channels)
            )

    def emit(self, corner: Position, panel: Expr, vector: Expr, results: Tensor) -> None:
        """Stores one vector of the panel for each of the tile's pixels."""
        builder, depth, side = self._builder, self._contraction.depth, self._side
        with builder.if_(not_equal(panel, self._packed)):
            builder.assign(self._packed, panel)
            self._pack(panel)
        self._copy_samples(corner)
        lanes = lane_numbers(self._vectors.size)
        down = Axis(min(side, self._target.instructions.registers // 2 // side))
        with builder.loop(0, side // known(down.extent)) as band:
            y, x = band * down.extent + down, Axis(side)
            sample = self._samples[WORKER, y + depth[0], x + depth[1], depth[2]]
            term = flatten(sample) * load(self._weights, (self._weight_offset(vector, lanes),))
            place = ravel((y, x, lanes), (side, side, self._vectors.size))
            write = Write(results, place, reduce_over("add", depth, term))
            emit(builder, unrolled([write], down, x), LONGEST_GEMM_RUN)


class _WinogradNest:
    """The loop nest of one convolution, by one minimal filter."""

    def __init__(self, contraction: Contraction, form: MinimalFilter, target: Target) -> None:
        self._contraction, self._form, self._target = contraction, form, target
        self._builder = Builder()
        self._tile_axes = _tile_axes(contraction, form.results)
        self._tile, self._tile_position = fuse_axes(self._tile_axes)
        self._point = Axis(form.size**2)
        inputs, outputs = known(contraction.depth[-1].extent), contraction.column_count
        self._lanes = min(target.lanes(FLOAT32), power_of_two_below(outputs))

        # A spare vector keeps the rows of a register tile out of each other's cache sets.
        self._pitch = inputs + target.lanes(FLOAT32)
        in_cache = target.cache_bytes // 2 // (form.size**2 * self._pitch * FLOAT32.size)
        most = max(in_cache, FEWEST_TILES_IN_A_BLOCK)
        count = hinted(self._tile.extent)
        self._cut_into_blocks(ceil_divide(count, ceil_divide(count, most)))
        self._register_tile = best_tile(self._products_of(contraction.column), target, self._lanes)
        tiles_across = 1 if self._blocks.size <= in_cache else TILES_ACROSS_A_WIDE_PANEL
        rows = self._register_tile.rows
        self._usual_row_blocks = ceil_divide(self._blocks.size, rows)
        if isinstance(self._tile.extent, Expr):
            # With room to spare, a somewhat larger image does not read all the weights twice.
            size = max(self._blocks.size, FEWEST_TILES_IN_A_BLOCK)
            self._cut_into_blocks(ceil_divide(size, rows) * rows)

        width = min(tiles_across * self._register_tile.vectors * self._lanes, outputs)
        self._panels = StripMining(outputs, width)
        self._panel = Axis(self._panels.count)
        self._products = self._scratch(width)

    def _cut_into_blocks(self, size: int) -> None:
        self._blocks = StripMining(self._tile.extent, size)
        self._block, self._member = Axis(self._blocks.count), Axis(size)
        self._factors = self._scratch(self._pitch)

    def _members_of(self, block: Expr) -> tuple[Extent, Extent]:
        """How many tiles a block has, and that number rounded up to whole register tiles.

        Of a run-time number of tiles the last block has what is left, which may be very few.
        """
        size, rows = self._blocks.size, self._register_tile.rows
        if not isinstance(self._tile.extent, Expr):
            return size, size
        members = self._builder.let(clamp(self._tile.extent - block * size, 1, size))
        return members, StripMining(members, rows).count * rows

    def _scratch(self, width: int) -> Tensor:
        return Tensor((THREADS, self._point.extent, self._blocks.size, width), FLOAT32)

    def _place(self, scratch: Tensor, point: Extent, channel: Expr) -> Expr:
        return ravel((WORKER, point, self._member, channel), scratch.shape)

    def _products_of(self, column: Axis) -> Contraction:
        """A GEMM for each point, so far without weights or a place for its results."""
        contraction, channel = self._contraction, self._contraction.depth[-1]
        left = load(self._factors, (self._place(self._factors, self._point, channel),))
        zero = const(0, FLOAT32)
        return Contraction(
            contraction.write,
            contraction.total,
            [self._point],
            [self._member],
            column,
            [channel],
            left,
            zero,
            zero,
        )

    def launch(self) -> CpuLaunch:
        builder = self._builder
        task, position = fuse_axes([self._block, self._panel])
        transformed = builder.variable(as_index(-1), "transformed")
        direct = _DirectSums(
            builder, self._contraction, self._form.results, self._panels, self._target
        )
        with builder.loop(FIRST_TASK, END_TASK, task):
            block, panel = (builder.let(position[a], within=a) for a in (self._block, self._panel))
            members, multiplied = self._members_of(block)
            with builder.if_(not_equal(block, transformed)):
                builder.assign(transformed, block)
                with builder.loop(0, multiplied, self._member):
                    self._transform_samples(self._corner(block))
            self._multiply(panel, multiplied)
            with builder.loop(0, members, self._member):
                self._transform_products(self._corner(block), panel, direct)
        cost = (
            task.extent * self._blocks.size * self._panels.size * self._pitch * self._point.extent
        )
        return CpuLaunch(
            builder.finish(), self._target, task.extent, cost // self._lanes, winograd=self._work()
        )

    def _work(self) -> WinogradWork:
        filters = known(self._contraction.depth[-1].extent) * self._contraction.column_count
        points = self._form.size**2
        added_bytes = (points - TAPS**2) * filters * FLOAT32.size
        return WinogradWork(self._tile.extent * (points * filters), added_bytes)

    def _corner(self, block: Expr) -> Position:
        """The first pixel of a member of the block."""
        tile = {self._tile: self._blocks.element(block, self._member)}
        *images, y, x = (
            self._builder.let(substitute(self._tile_position[axis], tile), within=axis)
            for axis in self._tile_axes
        )
        side = self._form.results
        return dict(zip(self._contraction.rows, (*images, y * side, x * side), strict=True))

    def _transform_samples(self, corner: Position) -> None:
        contraction, steps = self._contraction, range(self._form.size)
        vectors = _vectors_of(known(contraction.depth[-1].extent), self._target)
        with self._builder.loop(0, vectors.count) as vector:
            channels = vectors.start(vector) + lane_numbers(vectors.size)
            square = [
                [_sample(contraction, corner, (y, x), channels) for x in steps] for y in steps
            ]
            factors = itertools.chain(*along_both_axes(self._form.of_samples, square))
            for point, factor in enumerate(factors):
                self._builder.store(
                    self._factors, self._place(self._factors, point, channels), factor
                )

    def _multiply(self, panel: Expr, members: Extent) -> None:
        contraction, column = self._contraction, Axis(self._panels.size)
        *taps, channel = contraction.depth
        of_taps = const_tensor(np.kron(self._form.of_taps, self._form.of_taps).astype(np.float32))
        term = of_taps[self._point, ravel(taps, (TAPS, TAPS))] * contraction.right
        weights = stage_over(
            (self._point, channel, contraction.column), reduce_over("add", taps, term)
        )
        place = self._place(self._products, self._point, column)
        tiled = dataclasses.replace(
            self._products_of(column),
            write=Write(self._products, place, contraction.total),
            batch=[self._panel, self._point],
            right=weights[self._point, channel, self._panels.start(self._panel) + column],
        ).tiled(self._register_tile)
        ends = {tiled.row_block: StripMining(members, self._register_tile.rows).count}
        with ExitStack() as loops:
            for axis in non_unit_axes((self._point, tiled.column_block, tiled.row_block)):
                loops.enter_context(self._builder.loop(0, ends.get(axis, axis.extent), axis))
            fetching = with_prefetching(tiled, self._usual_row_blocks)
            emit_tile(self._builder, fetching, {self._panel: panel})

    def _transform_products(self, corner: Position, panel: Expr, direct: _DirectSums) -> None:
        builder, contraction, form = self._builder, self._contraction, self._form
        vectors = StripMining(self._panels.size, self._lanes)
        with builder.loop(0, vectors.count) as vector:
            within = vectors.start(vector) + lane_numbers(self._lanes)
            columns = {contraction.column: self._panels.start(panel) + within}
            products = [
                load(self._products, (self._place(self._products, point, within),))
                for point in range(form.size**2)
            ]
            square = [products[n : n + form.size] for n in range(0, len(products), form.size)]
            sums = list(itertools.chain(*along_both_axes(form.of_products, square)))
            held = builder.allocate(len(sums) * self._lanes, FLOAT32)
            for number, total in enumerate(sums):
                builder.store(held, number * self._lanes + lane_numbers(self._lanes), total)
            least_square = builder.let(_least_sound_square(products))
            is_sound = builder.variable(const(True, BOOL), "is_sound")
            with self._each_pixel(corner, held) as (total, at):
                builder.assign(is_sound, is_sound & ~all_lanes(~(total * total > least_square)))
                self._finish(total, at | columns)
            with builder.if_(~is_sound), builder.if_(~self._is_all_nan(corner)):
                direct.emit(corner, panel, vector, held)
                with self._each_pixel(corner, held) as (total, at):
                    self._finish(total, at | columns)

    def _is_all_nan(self, corner: Position) -> Expr:
        """Whether the tile's four middle pixels hold NaN, one of which lies in each window."""
        contraction, middle = self._contraction, self._form.size // 2
        channels = lane_numbers(_vectors_of(known(contraction.depth[-1].extent), self._target).size)
        places = itertools.product((middle - 1, middle), repeat=2)
        are_clear = (
            all_lanes(~is_nan(_sample(contraction, corner, at, channels))) for at in places
        )
        return ~functools.reduce(Expr.__or__, are_clear)

    @contextmanager
    def _each_pixel(self, corner: Position, held: Tensor) -> Iterator[tuple[Expr, Position]]:
        """Yields the sums that are `held` for each pixel within the image, and its position."""
        builder, side, (*_, y, x) = self._builder, self._form.results, self._contraction.rows
        counts = [clamp(axis.extent - corner[axis], 1, side) for axis in (y, x)]
        with builder.loop(0, counts[0]) as down, builder.loop(0, counts[1]) as across:
            moved = {
                axis: builder.let(corner[axis] + step, within=axis)
                for axis, step in ((y, down), (x, across))
            }
            place = (down * side + across) * self._lanes + lane_numbers(self._lanes)
            yield builder.let(load(held, (place,))), corner | moved

    def _finish(self, total: Expr, position: Position) -> None:
        """Emits the bias, the epilogue and the store for one pixel's sums."""
        contraction = self._contraction
        writes = substitute_writes(
            [contraction.write], {contraction.total: flatten(contraction.initial) + total}
        )
        emit(self._builder, substitute_writes(writes, position))


def _least_sound_square(products: Sequence[Expr]) -> Expr:
    """The square that some lane of each result must exceed, for a tile of these products to stand.

    An extreme sample makes the products large, and their rounding then swamps the results whose
    windows do not hold it. For an infinity or a NaN, no result exceeds this.
    """
    chains = [products[first::4] for first in range(4)]  # So that no step waits for the last.
    squares = [
        functools.reduce(lambda total, p: multiply_add(p, p, total), rest, first * first)
        for first, *rest in chains
    ]
    total = fold_lanes("add", functools.reduce(Expr.__add__, squares))
    count = len(products) * products[0].lanes
    # A tile of zeros stands.
    return total * (1 / (count * MOST_CANCELLATION**2)) - _SMALLEST_NORMAL
