"""The contraction template: matrix products, and convolutions seen as matrix products.

A stage is a contraction if it sums `left * right`, where `left` does not change along the stage's
last axis. Those are the columns; the axes that only `left` depends on are the rows.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from foveal.backends.lowering.axes import Blocks, fuse_runs, fused, lane_numbers, moving
from foveal.backends.lowering.products import factors_of, split_constant, top_bits
from foveal.backends.lowering.stages import (
    flatten,
    inline_cheap,
    reads_only_constants,
    tabulated,
)
from foveal.backends.lowering.writes import Write, placed, unrolled, write_of
from foveal.core.dtypes import INT8, INT16, INT32, DType
from foveal.ir.arithmetic import cast, select, splat
from foveal.ir.expr import Axis, Expr, Load, Op, Reduce, Var
from foveal.ir.index import as_index, division_parts, known, split, stride, volume
from foveal.ir.intrinsics import DotProduct
from foveal.ir.tensor import Stage, load, reduce_over, stage
from foveal.ir.traverse import find, replace, substitute

FEWEST_COLUMNS_PER_GROUP = 4
FEWEST_ROWS_TO_PACK_AT_RUN_TIME = 4


@dataclass(frozen=True)
class Tile:
    """The results that are held in registers at once: `rows` x `vectors` x `lanes`."""

    rows: int
    vectors: int
    lanes: int


@dataclass(frozen=True)
class Tiled:
    """The writes of one tile, which is chosen by the batch axes, a row block and a column block."""

    batch: Sequence[Axis]
    row_block: Axis
    column_block: Axis
    writes: Sequence[Write]


@dataclass(frozen=True)
class Contraction:
    write: Write
    """What is stored, in terms of `total`: the fused tail."""
    total: Var
    batch: Sequence[Axis]
    rows: Sequence[Axis]
    column: Axis
    depth: Sequence[Axis]
    left: Expr
    right: Expr
    initial: Expr
    dot: DotProduct | None = None
    """If set, `left` and `right` are words of several elements, for it to multiply."""

    @property
    def row_count(self) -> int:
        return _size(self.rows)

    @property
    def column_count(self) -> int:
        return known(self.column.extent)

    @property
    def batch_count(self) -> int:
        return _size(self.batch)

    @property
    def steps(self) -> int:
        """How many multiply-adds each result takes."""
        return _size(self.depth)

    def with_left_inlined(self) -> Contraction:
        return self._with_left(inline_cheap(self.left))

    def with_plain_left(self) -> Contraction:
        """Leaves `left` a stage, to be stored first, unless inlining it gives a plain load."""
        inlined = flatten(inline_cheap(self.left))
        source = split_constant(inlined)[0] if inlined.dtype.is_integer else inlined
        is_plain = isinstance(source, Load) and all(
            isinstance(term, Axis) for term in split(source.args[0])[0]
        )
        return self._with_left(inlined if is_plain else self.left)

    def _with_left(self, left: Expr) -> Contraction:
        left = flatten(left)
        depth, values = fuse_runs(self.depth, [left])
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
        if stride(codes.args[0], last) != 1 or known(last.extent) < dot.width:
            return None
        left_shift = shift_into(dot.left, *(limit + constant for limit in codes.dtype.limits))
        right_shift = shift_into(dot.right, *self.right.bounds)
        if left_shift is None or right_shift is None:
            return None

        words = Blocks(last.extent, dot.width)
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
            corrected = self.total - flatten(tabulated(row_sums, [*self.batch, *self.rows]))
            (write,) = placed([write], {self.total: corrected})
        return dataclasses.replace(
            self,
            write=write,
            depth=[*outer, word],
            left=left,
            right=right,
            initial=initial,
            dot=dot,
        )

    def tiled(self, tile: Tile, *, panels: bool) -> Tiled:
        """Packs `right` in the order in which the tile reads it, and unrolls the tile.

        With `panels`, all that one tile reads is consecutive, for a core that streams through it.
        Without, what neighbouring tiles read at each step is, for threads that run side by side.
        """
        row_blocks, vectors = (
            Blocks(self.row_count, tile.rows),
            Blocks(self.column_count, tile.lanes),
        )
        row_block, row = Axis(row_blocks.count), Axis(tile.rows)
        column_block = Axis(Blocks(vectors.count, tile.vectors).count)
        vector, lane = Axis(tile.vectors), Axis(tile.lanes)
        whole, row_values = fused(self.rows)
        columns = {self.column: vectors.start(column_block * tile.vectors + vector) + lane}

        order = [column_block, *self.depth] if panels else [*self.depth, column_block]
        order = [*self.batch, *order, vector, lane]
        right = _packed(substitute(self.right, columns), order, narrow=not self.dot)
        term = self.dot(_in_lanes(self.left, tile.lanes), right) if self.dot else self.left * right
        initial = flatten(tabulated(substitute(self.initial, columns), order))
        total = reduce_over("add", self.depth, term, initial)

        writes = placed(placed([self.write], columns), {self.total: total})
        writes = placed(writes, row_values)
        writes = placed(writes, {whole: row_blocks.start(row_block) + row})
        writes = placed(writes, {lane: lane_numbers(tile.lanes)})
        # The shorter side of the tile stays in registers while the longer streams past it.
        writes = unrolled(writes, *sorted((row, vector), key=lambda axis: -known(axis.extent)))
        return Tiled(self.batch, row_block, column_block, writes)


def _packed(right: Expr, order: Sequence[Axis], *, narrow: bool) -> Expr:
    stored = next((t for t in (INT8, INT16) if narrow and t.holds(*right.bounds)), right.dtype)
    return cast(flatten(tabulated(cast(right, stored), order)), right.dtype)


def _in_lanes(word: Expr, lanes: int) -> Expr:
    """Spreads a word over the lanes as it is loaded: from a general register, that is slow."""
    return replace(word, {access: splat(access, lanes) for access in find(Load, word)})


def _size(axes: Sequence[Axis]) -> int:
    return known(volume(axis.extent for axis in axes))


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
    reductions, axes = find(Reduce, body), moving(target.axes)
    factors = factors_of(reductions[0]) if len(reductions) == 1 else None
    if not factors or not axes:
        return None
    reduction, total = reductions[0], Var("total", reductions[0].dtype)
    if any(isinstance(axis.extent, Expr) for axis in (*axes, *reduction.axes)):
        return None
    *outer, column = axes
    parts = [*factors, reduction.initial]
    write = write_of(target, inline_cheap(replace(body, {reduction: total})))
    if size := _group_size(factors[0], column):
        group, within = Axis(known(column.extent) // size), Axis(size)
        values = {column: group * size + within}
        parts = [substitute(part, values) for part in parts]
        (write,), outer, column = placed([write], values), [*outer, group], within
    left, right, initial = parts
    if column in left.free or column not in right.free:
        return None
    right, initial = inline_cheap(right), inline_cheap(initial)
    batch = [axis for axis in outer if axis in right.free | initial.free]
    rows = [axis for axis in outer if axis not in batch]
    if not reads_only_constants(right) and _size(rows) < FEWEST_ROWS_TO_PACK_AT_RUN_TIME:
        return None
    return Contraction(write, total, batch, rows, column, reduction.axes, left, right, initial)


def _group_size(left: Expr, column: Axis) -> int | None:
    """How many neighbouring columns share a `left`, as in a grouped convolution."""
    for node in find(Op, left):
        parts = division_parts(node, "div")
        if parts and parts[0] is as_index(column) and known(column.extent) % parts[1] == 0:
            return parts[1] if parts[1] >= FEWEST_COLUMNS_PER_GROUP else None
    return None
