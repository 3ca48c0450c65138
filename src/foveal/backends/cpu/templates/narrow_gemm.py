"""GEMM over weights that stay narrow: float16, bfloat16, int8 and blockwise int4.

Few rows are bound by memory, so their tiles decode in registers and prefetch. For many rows, a
thread decodes a panel once and runs the float32 micro-kernel over it. With quantized activations
nothing is widened: nibbles are masked out of their words, straight into dot products.
A panel's width depends only on the target, so every version of a kernel reads one packed copy.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK, THREADS, WORKER
from foveal.backends.cpu.isel.instructions import dot_products_of
from foveal.backends.cpu.isel.prefetching import with_streams_fetched
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.gemm import NARROWEST_DOT_PRODUCT, emit_tile
from foveal.backends.lowering.gemm.block_scaled import BlockScaledProduct
from foveal.backends.lowering.gemm.contraction import Contraction, Panels, RegisterTile
from foveal.backends.lowering.gemm.storage import NIBBLE, StoredWeights
from foveal.backends.lowering.loops.axes import (
    StripMining,
    ceil_divide,
    fuse_axes,
    lane_numbers,
    non_unit_axes,
    power_of_two_below,
)
from foveal.backends.lowering.loops.writes import Write, emit, points, substitute_writes, unrolled
from foveal.backends.lowering.schedule import KernelVersion
from foveal.backends.lowering.stages import flatten, materialised
from foveal.core.dtypes import FLOAT16, FLOAT32
from foveal.ir.arithmetic import equal, minimum, multiply_add
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Const, Expr, Extent
from foveal.ir.index import as_index, known, ravel, volume
from foveal.ir.tensor import Tensor, load, reduce_over
from foveal.ir.traverse import is_op, substitute, substitute_all

MOST_ROWS_ONE_BY_ONE = 2
"""The most run-time rows that each take a pass of their own over a panel."""

MOST_ROWS_THAT_DECODE = 4
"""The most rows, if they are known, for which a tile decodes any weights in registers."""

MOST_ROWS_THAT_CONVERT = 128
"""The same for the size hint and 16-bit floats, where one instruction widens those."""

TILES_PER_TASK = 16
"""The most tiles in a task. A thread that joins a panel decodes it again, so they are not few."""

TALLEST_TILE = 6

UNROLLED_STEPS = 8
"""The steps that a single row sums apart from its accumulator, which would keep it waiting."""

BYTES_PER_INSTRUCTION = 4
"""About how much a core fetches from memory in the time of one vector instruction."""


def decoding_gemm_versions(
    contraction: Contraction, weights: StoredWeights, target: Target
) -> list[KernelVersion[CpuLaunch]]:
    """The kernels of a float32 product that decodes its weights."""
    registers = target.instructions.registers
    tile = _tile(contraction, target, vectors=4 if registers > 16 else 2, height=TALLEST_TILE)
    return _versions(contraction, tile, _DecodingGemm(contraction, weights, tile, target).lower)


def block_scaled_versions(
    product: BlockScaledProduct, target: Target
) -> list[KernelVersion[CpuLaunch]] | None:
    """The kernels of a block-scaled product, or `None` if no dot product suits it."""
    contraction = product.contraction
    dot = next(filter(product.suits, dot_products_of(target, product.bits)), None)
    # Each result takes an integer accumulator and a float one.
    height = TALLEST_TILE if target.instructions.registers > 16 else TALLEST_TILE // 2
    tile = _tile(contraction, target, vectors=2, height=height)
    if dot is None or tile.lanes < NARROWEST_DOT_PRODUCT:
        return None
    panels = contraction.panels(tile)
    layout = [panels.block], [panels.vector, panels.lane]
    total = with_streams_fetched(
        product.by_dot_products(dot, panels.column, *layout, tile.lanes), panels
    )
    cost = _cost(contraction, product.bits, tile.lanes * dot.width)
    return _versions(
        contraction, tile, lambda own: _launch(contraction, own, panels, total, target, cost)
    )


def _tile(contraction: Contraction, target: Target, vectors: int, height: int) -> RegisterTile:
    """A tile of at most this size. Known rows are shared evenly between tiles."""
    lanes = min(target.lanes(FLOAT32), power_of_two_below(contraction.column_count))
    if isinstance(rows := _rows(contraction), int):
        height = ceil_divide(rows, ceil_divide(rows, height))
    return RegisterTile(height, min(vectors, ceil_divide(contraction.column_count, lanes)), lanes)


def _rows(contraction: Contraction) -> Extent:
    return volume(axis.extent for axis in contraction.rows)


def _versions(
    contraction: Contraction, tile: RegisterTile, lower: Callable[[RegisterTile], CpuLaunch]
) -> list[KernelVersion[CpuLaunch]]:
    are_few = as_index(_rows(contraction)) <= MOST_ROWS_ONE_BY_ONE
    if isinstance(are_few, Const):
        return [KernelVersion(lower(tile))]
    few = lower(replace(tile, rows=1))
    return [KernelVersion(lower(tile), ~are_few), KernelVersion(few, are_few)]


def _cost(contraction: Contraction, bits: int, products_per_instruction: int) -> Extent:
    """The instructions that multiply, and as many as would run while the weights arrive."""
    weights = contraction.column_count * contraction.steps
    own = _rows(contraction) * (weights // products_per_instruction)
    fetching = weights * bits // 8 // BYTES_PER_INSTRUCTION
    return (own + fetching) * volume(axis.extent for axis in contraction.batch)


def _launch(
    contraction: Contraction,
    tile: RegisterTile,
    panels: Panels,
    total: Expr,
    target: Target,
    cost: Extent,
    prepare: Callable[[Builder], None] | None = None,
) -> CpuLaunch:
    """The kernel whose tasks are runs of one panel's tiles. `prepare` precedes a new panel's."""
    tiled, builder = contraction.micro_kernel(tile, panels, total), Builder()
    tiles = as_index(tiled.row_block.extent)
    run = Axis(StripMining(tiled.row_block.extent, TILES_PER_TASK).count)
    task, position = fuse_axes([*tiled.batch, panels.block, run])
    with builder.loop(FIRST_TASK, END_TASK, task):
        for axis in (*tiled.batch, panels.block):
            builder.define(axis, position[axis])
        if prepare:
            with builder.if_(equal(position[run], 0) | equal(task, FIRST_TASK)):
                prepare(builder)
        first = position[run] * TILES_PER_TASK
        with builder.loop(first, minimum(first + TILES_PER_TASK, tiles), tiled.row_block):
            emit_tile(builder, tiled, {})
    return CpuLaunch(builder.finish(), target, task.extent, cost)


class _DecodingGemm:
    """Lowers a float32 product of stored weights, for tiles as wide as `tile` and of any height."""

    def __init__(
        self, contraction: Contraction, weights: StoredWeights, tile: RegisterTile, target: Target
    ) -> None:
        self._contraction, self._weights, self._target = contraction, weights, target
        # Words of steps, within which parameters stay the same and nibbles share a load.
        steps = math.gcd(weights.block, UNROLLED_STEPS)
        self._word, self._step = Axis(known(weights.depth.extent) // steps, "k"), Axis(steps, "k")
        self._by_words = {weights.depth: self._word * steps + self._step}
        self._panels = panels = contraction.panels(tile)
        order = [*contraction.batch, panels.block, weights.depth, panels.vector, panels.lane]
        packed = weights.substituted(contraction.column, panels.column).packed(order)
        self._right = with_streams_fetched(packed, panels)
        initial = substitute(contraction.initial, {contraction.column: panels.column})
        self._initial = flatten(materialised(initial, order))

    def lower(self, tile: RegisterTile) -> CpuLaunch:
        contraction, weights, panels = self._contraction, self._weights, self._panels
        cost = _cost(contraction, weights.bits, tile.lanes)
        launch = partial(_launch, contraction, tile, panels, target=self._target, cost=cost)
        if self._decodes_in_registers(tile):
            return launch(self._sum_in_registers(tile))

        shape = (THREADS, weights.depth.extent, tile.vectors, tile.lanes)
        decoded = Tensor(shape, FLOAT32)
        place = ravel((WORKER, weights.depth, panels.vector, panels.lane), shape)

        def decode(builder: Builder) -> None:
            at = {panels.lane: lane_numbers(tile.lanes), **self._by_words}
            writes = substitute_writes([Write(decoded, place, self._right)], at)
            with builder.loops(non_unit_axes([self._word, self._step])):
                emit(builder, unrolled(writes, panels.vector))

        term = contraction.left * load(decoded, (place,))
        return launch(reduce_over("add", [weights.depth], term, self._initial), prepare=decode)

    def _decodes_in_registers(self, tile: RegisterTile) -> bool:
        rows, target = _rows(self._contraction), self._target
        if tile.rows == 1 or (isinstance(rows, int) and rows <= MOST_ROWS_THAT_DECODE):
            return True
        converts = self._weights.bits == FLOAT16.bits and "f16c" in target.features
        return converts and self._contraction.row_count <= MOST_ROWS_THAT_CONVERT

    def _sum_in_registers(self, tile: RegisterTile) -> Expr:
        left, right, initial = self._contraction.left, self._right, self._initial
        depth, step = self._weights.depth, self._step
        if tile.rows > 1 and self._weights.bits != NIBBLE:
            return reduce_over("add", [depth], left * right, initial)
        left, right = substitute_all([left, right], self._by_words)
        if tile.rows > 1:
            return reduce_over("add", [self._word, step], left * right, initial)
        is_scaled = is_op(right, "mul") and step not in right.args[1].free
        codes, scale = right.args if is_scaled else (right, 1)
        first, *others = (substitute_all([left, codes], at) for at in points([step]))
        term = first[0] * first[1]
        for factors in others:
            term = multiply_add(factors[0], factors[1], term)
        return reduce_over("add", [self._word], term * scale, initial)
