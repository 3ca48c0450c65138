"""Contractions: matrix products, and convolutions seen as such (implicit GEMM).

A stage is a contraction if it sums `left * right`, where `left` does not change along the stage's
last axis. Those are the columns; the axes that only `left` depends on are the rows. `match` finds
one, its `with_` methods prepare the operands, and `tiled` makes the micro-kernel.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from foveal.backends.lowering.gemm.products import multiplicands, split_constant, top_bits
from foveal.backends.lowering.loops.axes import (
    StripMining,
    fuse_axes,
    fuse_contiguous,
    lane_numbers,
    non_unit_axes,
)
from foveal.backends.lowering.loops.writes import (
    Write,
    expressions_of,
    points,
    substitute_writes,
    unrolled,
)
from foveal.backends.lowering.stages import (
    flatten,
    inline_cheap,
    materialised,
    reads_only_constants,
    store_address,
)
from foveal.core.dtypes import INT8, INT16, INT32, DType
from foveal.ir.arithmetic import cast, maximum, select, splat
from foveal.ir.expr import Axis, Const, Expr, Extent, Linear, Load, Op, Reduce, Var
from foveal.ir.index import as_index, division_parts, known, stride, volume
from foveal.ir.intrinsics import DotProduct
from foveal.ir.tensor import Stage, load, reduce_over, stage
from foveal.ir.traverse import find, hinted, replace, substitute, substitute_all, walk

FEWEST_COLUMNS_PER_GROUP = 4
FEWEST_ROWS_TO_PACK_AT_RUN_TIME = 4


@dataclass(frozen=True)
class RegisterTile:
    """The shape of a GEMM's register tile: `rows` x `vectors` accumulators of `lanes` columns."""

    rows: int
    vectors: int
    lanes: int
    is_in_line: bool = False
    """Whether its rows lie in one `line`, so that they need not each be found by division."""


class Panels(NamedTuple):
    """A contraction's columns, as the `lane` of a `vector` of the panel `block`."""

    block: Axis
    vector: Axis
    lane: Axis
    unclamped: Expr
    """The column, which is negative where a run-time number of them does not fill a vector."""

    @property
    def column(self) -> Expr:
        return maximum(self.unclamped, 0)


@dataclass(frozen=True)
class MicroKernel:
    """A GEMM micro-kernel: the unrolled sums of one register tile, and their epilogue.

    A template loops over `batch`, `row_block` and `column_block`, which choose the tile.
    """

    batch: Sequence[Axis]
    row_block: Axis
    column_block: Axis
    sides: tuple[Axis, Axis]
    """The axes of the tile's rows and vectors, the longer first.

    The second's operands stay in registers as the first's stream past.
    """
    sums: Sequence[Expr]
    """The reduction of each accumulator, in row-major order along `sides`."""
    total: Var
    """The variable that stands for an accumulator in the epilogue."""
    epilogue: Write
    """The elementwise work and the store for one position along `sides`, in terms of `total`."""
    narrow_epilogue: Write | None
    """The epilogue for when a run-time number of columns does not fill a vector."""

    def stores(self, epilogue: Write, totals: Sequence[Expr]) -> list[Write]:
        """A copy of `epilogue` for each accumulator."""
        outer, inner = self.sides
        places = itertools.product(points([outer]), unrolled([epilogue], inner))
        return [
            substitute_writes([write], {**point, self.total: total})[0]
            for (point, write), total in zip(places, totals, strict=True)
        ]


@dataclass(frozen=True)
class Contraction:
    """A stage in the form of a batched GEMM. In BLAS's terms, rows are M, columns N and depth K.

    total = initial + sum(left[batch, rows, depth] * right[batch, depth, column] over depth)
    write(total)
    """

    write: Write
    """The epilogue: what is stored, in terms of `total`."""
    total: Var
    batch: Sequence[Axis]
    rows: Sequence[Axis]
    column: Axis
    depth: Sequence[Axis]
    left: Expr
    right: Expr
    initial: Expr
    dot: DotProduct | None = None
    """The dot-product instruction, if `left` and `right` are words of several elements for it."""

    @property
    def row_count(self) -> int:
        """The number of rows. Like the other counts, it is hinted if it is symbolic."""
        return _size(self.rows)

    @property
    def column_count(self) -> int:
        return hinted(self.column.extent)

    @property
    def batch_count(self) -> int:
        return _size(self.batch)

    @property
    def steps(self) -> int:
        """How many multiply-adds each result takes."""
        return _size(self.depth)

    def with_left_inlined(self) -> Contraction:
        """The contraction with `left`, and any padding, computed where it is read."""
        return self._with_left(inline_cheap(self.left))

    def with_left_stored(self) -> Contraction:
        """The contraction with `left` read from memory. A stage there gets its own kernel."""
        return self._with_left(self.left)

    def with_plain_left(self) -> Contraction:
        """The contraction with `left` inlined if that gives a plain load, and otherwise stored."""
        inlined = flatten(inline_cheap(self.left))
        source = split_constant(inlined)[0] if inlined.dtype.is_integer else inlined
        is_plain = isinstance(source, Load) and all(
            isinstance(part, Var | Linear | Const) or (isinstance(part, Op) and part.name == "mul")
            for part in walk(*source.args)
        )
        return self._with_left(inlined if is_plain else self.left)

    def _with_left(self, left: Expr) -> Contraction:
        left = flatten(left)
        is_sized = all(isinstance(axis.extent, int) for axis in self.depth)
        depth, values = fuse_contiguous(self.depth, [left]) if is_sized else (self.depth, {})
        return dataclasses.replace(
            self, depth=depth, left=substitute(left, values), right=substitute(self.right, values)
        )

    def with_dot_product(self, dot: DotProduct) -> Contraction | None:
        """The same int32 sums by `dot`, or `None` if the operands do not suit it.

        Each operand is shifted into its type's range, and the shifts are taken out of the sum:
        sum(l * r) = sum((l + s) * (r + t)) - s * sum(r) - t * sum(l + s).
        """
        *outer, last = self.depth
        codes, constant = split_constant(self.left)
        if self.total.dtype is not INT32 or not isinstance(codes, Load):
            return None
        if stride(codes.args[0], last) != 1 or as_index(last.extent).bounds[0] < dot.width:
            return None
        left_shift = shift_into(dot.left, *(limit + constant for limit in codes.dtype.limits))
        right_shift = shift_into(dot.right, *self.right.bounds)
        if left_shift is None or right_shift is None:
            return None

        words = StripMining(last.extent, dot.width)
        word, element = Axis(words.count, "k"), Axis(dot.width)
        first = words.start(word)
        left = substitute(_as_word(codes, constant + left_shift, dot.left), {last: first})
        right = substitute(cast(self.right + right_shift, dot.right), {last: first + element})
        # Where the last word was shifted back, it repeats elements; those must count only once.
        right = select(first + element < word * dot.width, 0, right)
        right = dot.word([substitute(right, {element: number}) for number in range(dot.width)])

        initial = self.initial - left_shift * reduce_over("add", self.depth, self.right)
        write = self.write
        if right_shift:
            row_sums = reduce_over("add", self.depth, self.left + left_shift) * right_shift
            corrected = self.total - flatten(materialised(row_sums, [*self.batch, *self.rows]))
            (write,) = substitute_writes([write], {self.total: corrected})
        return dataclasses.replace(
            self,
            write=write,
            depth=[*outer, word],
            left=left,
            right=right,
            initial=initial,
            dot=dot,
        )

    def tiled(self, tile: RegisterTile) -> MicroKernel:
        """The micro-kernel for a register tile. `right` is packed in the order that it is read."""
        panels = self.panels(tile)
        order = [*self.batch, panels.block, *self.depth, panels.vector, panels.lane]
        right, initial = (
            substitute(e, {self.column: panels.column}) for e in (self.right, self.initial)
        )
        right = _packed(right, order, narrow=not self.dot)
        term = self.dot(_in_lanes(self.left, tile.lanes), right) if self.dot else self.left * right
        total = reduce_over("add", self.depth, term, flatten(materialised(initial, order)))
        return self.micro_kernel(tile, panels, total)

    def panels(self, tile: RegisterTile) -> Panels:
        """The columns, cut into panels as wide as a tile."""
        vectors = StripMining(self.column.extent, tile.lanes)
        block = Axis(StripMining(vectors.count, tile.vectors).count)
        vector, lane = Axis(tile.vectors), Axis(tile.lanes)
        return Panels(block, vector, lane, vectors.start(block * tile.vectors + vector) + lane)

    def micro_kernel(self, tile: RegisterTile, panels: Panels, total: Expr) -> MicroKernel:
        """The micro-kernel that unrolls `total`, a result in terms of the rows and `panels`."""
        column_block, vector, lane, column = panels
        row, safe_column = Axis(tile.rows), panels.column
        row_block, row_values = self._rows_of_tiles(tile, row)
        values = {**row_values, lane: lane_numbers(tile.lanes)}
        outer, inner = sorted((row, vector), key=lambda axis: -known(axis.extent))
        sums = [total := substitute(total, values)]
        for side in (inner, outer):
            sums = [each for point in points([side]) for each in substitute_all(sums, point)]
        accumulator = Var("total", total.dtype, total.bounds, total.lanes)

        def epilogue_at(place: Expr) -> Write:
            own = {self.column: substitute(place, values), self.total: accumulator}
            return substitute_writes([self.write], own | row_values)[0]

        narrow = None if safe_column is column else epilogue_at(safe_column)
        chosen_by = self.batch, row_block, column_block
        return MicroKernel(
            *chosen_by, (outer, inner), sums, accumulator, epilogue_at(column), narrow
        )

    @cached_property
    def _row_runs(self) -> tuple[list[Axis], dict[Axis, Expr]]:
        return fuse_contiguous(self.rows, [self.left, *expressions_of([self.write])])

    @property
    def line(self) -> Extent | None:
        """The extent of the last run of evenly spaced rows, such as a row of an image's pixels.

        `None` if all the rows are one run.
        """
        runs, _ = self._row_runs
        return runs[-1].extent if len(runs) > 1 else None

    def _rows_of_tiles(self, tile: RegisterTile, row: Axis) -> tuple[Axis, dict[Axis, Expr]]:
        """The axis that chooses a tile's rows, and the position of its `row`."""
        runs, values = self._row_runs
        outer, inner = (runs[:-1], runs[-1:]) if tile.is_in_line else ([], runs)
        whole, places = fuse_axes(inner)
        blocks = StripMining(whole.extent, tile.rows)
        block = Axis(blocks.count)
        chooser, chosen = fuse_axes([*outer, block]) if outer else (block, {block: as_index(block)})
        is_filled = as_index(whole.extent).bounds[0] >= tile.rows
        at = chosen[block]
        element = {whole: blocks.start(at) + row if is_filled else blocks.element(at, row)}
        places = chosen | {axis: substitute(place, element) for axis, place in places.items()}
        return chooser, {axis: substitute(values.get(axis, axis), places) for axis in self.rows}


def _packed(right: Expr, order: Sequence[Axis], *, narrow: bool) -> Expr:
    """A load of `right` from a packed copy, which with `narrow` has the least type that fits."""
    stored = next((t for t in (INT8, INT16) if narrow and t.holds(*right.bounds)), right.dtype)
    return cast(flatten(materialised(cast(right, stored), order)), right.dtype)


def _in_lanes(word: Expr, lanes: int) -> Expr:
    """Spreads a word over the lanes as it is loaded: from a general register, that is slow."""
    return replace(word, {access: splat(access, lanes) for access in find(Load, word)})


def _size(axes: Sequence[Axis]) -> int:
    return hinted(volume(axis.extent for axis in axes))


def shift_into(dtype: DType, low: float, high: float) -> int | None:
    """The least that must be added for a range to fit `dtype`."""
    lowest, highest = dtype.limits
    if high - low > highest - lowest:
        return None
    return int(lowest - low if low < lowest else min(highest - high, 0))


def _as_word(codes: Load, shift: int, dtype: DType) -> Expr:
    """The word of `dtype` elements that holds `codes + shift` and those that follow it."""
    source = codes.tensor
    is_stored_anyway = isinstance(source, Stage)
    if source.dtype.size == dtype.size and not (shift and is_stored_anyway):
        word = load(source, codes.args, INT32)
        return word ^ top_bits(dtype) if shift else word
    converted = stage(source.shape, lambda *at: cast(cast(source[at], INT32) + shift, dtype))
    return load(converted, codes.args, INT32)


def match(target: Stage, body: Expr) -> Contraction | None:
    """`body` as a contraction that fills `target`, if it is one."""
    return match_write(Write(*store_address(target, target.position), body), target.axes)


def match_write(write: Write, axes: Sequence[Axis]) -> Contraction | None:
    """A write over `axes` as a contraction, if it is one."""
    reductions, axes = find(Reduce, write.value), non_unit_axes(axes)
    factors = multiplicands(reductions[0]) if len(reductions) == 1 else None
    if not factors or not axes:
        return None
    reduction, total = reductions[0], Var("total", reductions[0].dtype)
    *outer, column = axes
    parts = [*factors, reduction.initial]
    epilogue = flatten(inline_cheap(replace(write.value, {reduction: total})))
    write = write._replace(value=epilogue)
    if size := _group_size(factors[0], column):
        group, within = Axis(known(column.extent) // size), Axis(size)
        values = {column: group * size + within}
        parts = [substitute(part, values) for part in parts]
        (write,), outer, column = substitute_writes([write], values), [*outer, group], within
    left, right, initial = parts
    if column in left.free or column not in right.free:
        return None
    right, initial = inline_cheap(right), flatten(inline_cheap(initial))
    batch = [axis for axis in outer if axis in right.free | initial.free]
    rows = [axis for axis in outer if axis not in batch]
    if not reads_only_constants(right) and _size(rows) < FEWEST_ROWS_TO_PACK_AT_RUN_TIME:
        return None
    return Contraction(write, total, batch, rows, column, reduction.axes, left, right, initial)


def _group_size(left: Expr, column: Axis) -> int | None:
    """How many neighbouring columns share a `left`, as in a grouped convolution."""
    for node in find(Op, left) if isinstance(column.extent, int) else ():
        parts = division_parts(node, "div")
        if parts and parts[0] is as_index(column) and known(column.extent) % parts[1] == 0:
            return parts[1] if parts[1] >= FEWEST_COLUMNS_PER_GROUP else None
    return None
