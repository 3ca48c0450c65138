"""The GEMM template: a register tile, chosen by a cost model, over packed panels of weights.

It serves every contraction, convolutions included. A task is one tile, and a panel is prefetched
while the tiles of the one before it are multiplied.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.isel.instructions import dot_products_of
from foveal.backends.cpu.isel.prefetching import with_prefetching
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import ACCUMULATORS_IN_FLIGHT, Target
from foveal.backends.cpu.vectorize.widths import operations
from foveal.backends.lowering.gemm.contraction import Contraction, MicroKernel, RegisterTile
from foveal.backends.lowering.loops.axes import (
    are_contiguous,
    ceil_divide,
    fuse_axes,
    lane_numbers,
    power_of_two_below,
)
from foveal.backends.lowering.loops.summation import LONGEST_GEMM_RUN
from foveal.backends.lowering.loops.writes import (
    Write,
    emit,
    run_reductions,
    substitute_writes,
    unrolled,
)
from foveal.backends.lowering.schedule import ALWAYS
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Reduce
from foveal.ir.index import as_index, known, volume
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import find, hinted, substitute_all

NARROWEST_DOT_PRODUCT = 4
"""The fewest lanes that a dot-product instruction takes."""

MOST_ROW_POINTERS = 8
"""The most rows of a tile that are not a constant distance apart: each takes a register."""

LONGEST_SIDE = 14

COST_OF_FINDING_A_ROW = 24
"""The cost of the divisions that locate a row, where extents are known only at run time."""

FEWEST_OPERATIONS_TO_ROLL = 3

WORK_THAT_HIDES_A_SPILL = 64
"""The instructions for each accumulator beside which a store and a load of it do not show."""


def lower_gemm(contraction: Contraction, target: Target, *, row_by_row: bool = False) -> CpuLaunch:
    builder, nest = Builder(), TileNest(contraction, target, row_by_row=row_by_row)
    task, position = fuse_axes(nest.axes)
    with builder.loop(FIRST_TASK, END_TASK, task):
        nest.emit_tile(builder, position)
    return CpuLaunch(builder.finish(), target, task.extent, nest.cost)


class TileNest:
    """A contraction, cut into its best register tiles. `axes` choose one, outermost first."""

    def __init__(
        self, contraction: Contraction, target: Target, *, row_by_row: bool = False
    ) -> None:
        """With `row_by_row`, tiles have one row but the best width, and so the same weights."""
        widest = target.lanes(contraction.total.dtype)
        lanes = min(widest, power_of_two_below(contraction.column_count))
        contraction = _in_best_products(contraction, target, lanes)
        tile = best_tile(contraction, target, lanes)
        tile = replace(tile, rows=1) if row_by_row else tile
        self._tiled = tiled = contraction.tiled(tile)
        self._fills_a_vector = as_index(contraction.column.extent) >= lanes

        # The smaller operand is the one that is read again and again, from cache.
        blocks = [tiled.row_block, tiled.column_block]
        if row_by_row:
            blocks.reverse()
        elif contraction.column_count * _window_overlap(contraction) > contraction.row_count:
            blocks.reverse()
            self._tiled = with_prefetching(tiled, hinted(tiled.row_block.extent))
        self.axes = [*tiled.batch, *blocks]
        self.cost = volume(axis.extent for axis in self.axes) * _cost_of_one(contraction, tile)

    def emit_tile(self, builder: Builder, position: Mapping[Axis, Expr]) -> None:
        emit_tile(builder, self._tiled, position, self._fills_a_vector)

    def emit_all(self, builder: Builder) -> None:
        """Emits the loops over every tile."""
        with ExitStack() as loops:
            position = {
                axis: loops.enter_context(builder.loop(0, axis.extent)) for axis in self.axes
            }
            self.emit_tile(builder, position)


def emit_tile(
    builder: Builder,
    tiled: MicroKernel,
    position: Mapping[Axis, Expr],
    fills_a_vector: Expr = ALWAYS,
) -> None:
    """Emits the micro-kernel: the loops that fill a tile's accumulators, and then its epilogue."""
    totals = run_reductions(builder, substitute_all(tiled.sums, position), LONGEST_GEMM_RUN)
    spilled = _spilled(builder, totals) if _is_better_rolled(tiled) else None

    def store(epilogue: Write) -> None:
        (placed,) = substitute_writes([epilogue], position)
        if spilled is None:
            emit(builder, tiled.stores(placed, totals))
            return
        (outer, inner), lanes = tiled.sides, tiled.total.lanes
        total = spilled[(outer * inner.extent + inner) * lanes + lane_numbers(lanes)]
        with builder.loop(0, outer.extent, outer):
            emit(builder, unrolled(substitute_writes([placed], {tiled.total: total}), inner))

    if tiled.narrow_epilogue is None:
        store(tiled.epilogue)
        return
    with builder.if_(fills_a_vector):
        store(tiled.epilogue)
    with builder.else_():
        store(tiled.narrow_epilogue)


def _is_better_rolled(tiled: MicroKernel) -> bool:
    """Whether the epilogue is to be a loop, which compiles far faster than a copy for each row.

    The accumulators then pass through memory, which must be little beside the tile's other work.
    """
    steps = max(
        (hinted(volume(a.extent for a in s.axes)) for s in find(Reduce, tiled.sums[0])), default=1
    )
    each = hinted(operations([tiled.epilogue]))
    is_long = each >= FEWEST_OPERATIONS_TO_ROLL and known(tiled.sides[0].extent) > 2
    return is_long and steps + each >= WORK_THAT_HIDES_A_SPILL


def _spilled(builder: Builder, totals: Sequence[Expr]) -> Tensor:
    """The accumulators on the stack, end to end."""
    lanes = totals[0].lanes
    room = builder.allocate(len(totals) * lanes, totals[0].dtype)
    for number, total in enumerate(totals):
        builder.store(room, number * lanes + lane_numbers(lanes), total)
    return room


def _in_best_products(contraction: Contraction, target: Target, lanes: int) -> Contraction:
    """The contraction by the target's best dot product, if one suits it."""
    plain = contraction.with_plain_left()
    if lanes < NARROWEST_DOT_PRODUCT or plain.total.dtype.is_float:
        return plain

    def by_dot_product(way: Contraction) -> Contraction | None:
        return next(filter(None, map(way.with_dot_product, dot_products_of(target))), None)

    # Dot products need consecutive codes, which a transposed input has only once it is stored.
    return by_dot_product(plain) or by_dot_product(contraction.with_left_stored()) or plain


def best_tile(contraction: Contraction, target: Target, lanes: int) -> RegisterTile:
    """The register tile with the least cost for the whole contraction."""
    return min(_tiles(contraction, target, lanes), key=lambda each: _cost(contraction, each))


def _window_overlap(contraction: Contraction) -> int:
    """About how many rows read each element of the left operand."""
    return contraction.steps // hinted(contraction.depth[-1].extent)


def _tiles(contraction: Contraction, target: Target, lanes: int) -> list[RegisterTile]:
    """Every tile whose accumulators fit in registers beside one step's operands."""
    rows = contraction.rows
    is_sized = all(isinstance(axis.extent, int) for axis in rows)
    evenly_spaced = is_sized and all(
        are_contiguous(a, b, [contraction.left]) for a, b in pairwise(rows)
    )
    # LLVM loads ahead, and with too few to spare it shuffles the accumulators at every step.
    spare = max(target.instructions.registers // 8, 3 if contraction.dot else 2)
    vectors = range(1, min(ceil_divide(contraction.column_count, lanes), LONGEST_SIDE) + 1)
    # For each way to take rows, whether any number of them lie a constant distance apart.
    ways = {False: evenly_spaced}
    if not is_sized and (line := contraction.line) is not None:
        ways[True] = isinstance(line, int)
    return [
        RegisterTile(height, width, lanes, is_in_line)
        for is_in_line, is_even in ways.items()
        for width in vectors
        for height in range(1, min(_rows_to_tile(contraction, is_in_line), LONGEST_SIDE) + 1)
        if height * width + min(height, width) + spare <= target.instructions.registers
        and (
            height <= MOST_ROW_POINTERS
            or is_even
            or (is_sized and known(rows[-1].extent) % height == 0)
        )
    ]


def _rows_to_tile(contraction: Contraction, is_in_line: bool) -> int:
    line = contraction.line if is_in_line else None
    return contraction.row_count if line is None else hinted(line)


def _cost(contraction: Contraction, tile: RegisterTile) -> int:
    rows = _rows_to_tile(contraction, tile.is_in_line)
    count = contraction.row_count // rows * ceil_divide(rows, tile.rows) * contraction.batch_count
    count *= ceil_divide(contraction.column_count, tile.vectors * tile.lanes)
    is_sized = all(isinstance(axis.extent, int) for axis in contraction.rows)
    found = 0 if is_sized or contraction.line is None else 1 if tile.is_in_line else tile.rows
    return count * (_cost_of_one(contraction, tile) + found * COST_OF_FINDING_A_ROW)


def _cost_of_one(contraction: Contraction, tile: RegisterTile) -> int:
    """About how many vector instructions a tile takes. Loads partly hide behind multiplies."""
    multiplies, loads = tile.rows * tile.vectors, tile.rows + 1.5 * tile.vectors
    step = max(multiplies, loads, ACCUMULATORS_IN_FLIGHT) + 0.25 * loads
    return int(contraction.steps * step) + 3 * multiplies + 10
