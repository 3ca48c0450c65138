"""The arithmetic of a contraction: multiply-adds, dot products of words, or a matrix instruction.

Weights are packed for whichever is chosen, so the order of depth and of columns within a step is
free. It is picked so that every work-item loads and stores whole vectors, whatever the instruction.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.gemm.words import as_words
from foveal.backends.gpu.instructions import MATRIX_INSTRUCTIONS, SUBGROUP_COLUMNS, SUBGROUP_ROWS
from foveal.backends.lowering.gemm.contraction import Contraction, shift_into
from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.backends.lowering.loops.summation import LONGEST_GEMM_RUN
from foveal.backends.lowering.partition.stages import flatten, tabulated
from foveal.core.dtypes import FLOAT16, INT8, INT16, INT32, DType
from foveal.ir.arithmetic import cast, const, multiply_add, shuffle, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Cast, Expr, Extent, Var
from foveal.ir.index import ravel
from foveal.ir.intrinsics import DOT_S8_S8
from foveal.ir.tensor import Stage, load, reduce_over, stage_over

_LEEWAY_OF_HALVES = 100
"""The tolerance of float16 over that of float32."""


@dataclass(frozen=True)
class Packing:
    """The weights that one work-item needs for one vector of its tile, at one step."""

    outer: Sequence[Axis]
    """They choose the step."""
    vector: Axis
    seat: tuple[Axis, Axis]
    """The work-item's row and column within its team."""
    run: int
    lanes: int
    weight: Callable[[Extent, Extent, Extent], Expr]
    """Takes an element of the step, a column of the team, and a lane."""


@dataclass(frozen=True)
class Multiplier:
    """Multiplies element by element. The sum is `initial + sum(left * (right - right_shift))`."""

    team_rows: ClassVar[int] = 1
    team_columns: ClassVar[int] = 1
    """A team is the work-items that multiply together. Those in a row share out each step."""
    fewest_words: ClassVar[int] = 1
    """In a work-item's part of a step; also the fewest rows and lanes in its tile."""

    left: Expr
    right: Expr
    initial: Expr
    right_shift: int = 0

    @property
    def width(self) -> int:
        """How many elements a word holds."""
        return 1

    @property
    def longest_run(self) -> float:
        """How many products an accumulator may take before its rounding errors are too large."""
        if not self.initial.dtype.is_float:
            return math.inf
        return LONGEST_GEMM_RUN * (_LEEWAY_OF_HALVES if self.left.dtype is FLOAT16 else 1)

    def words(self, elements: Expr) -> Expr:
        return cast(elements, self.initial.dtype)

    def packed(self, wanted: Packing) -> tuple[Expr, Axis]:
        """A load from a table laid out for it, and the axis of its parts: here, one a word."""
        words, lanes = wanted.run // self.width, lane_numbers(wanted.lanes)
        word, lane, element = Axis(words), Axis(wanted.lanes), Axis(self.width)
        weight = wanted.weight(word * self.width + element, 0, lane)
        table = stage_over((*wanted.outer, word, wanted.vector, lane, element), weight)
        return self._load(table, {lane: lanes, element: 0}), word

    def _load(self, table: Stage, at: dict[Axis, Extent]) -> Expr:
        offset = ravel([at.get(axis, axis) for axis in table.axes], table.shape)
        return load(table, (offset,), INT32 if self.width > 1 else None)

    def ones(self, run: int, lanes: int) -> list[Expr]:
        """Weights with which every lane sums its row of `left`."""
        return [splat(DOT_S8_S8.word([const(1, INT8)] * self.width), lanes)] * (run // self.width)

    def accumulators(self, builder: Builder, rows: int, lanes: int) -> list[Var]:
        """For one vector of each row."""
        zeros = splat(const(0, self.initial.dtype), lanes)
        return [builder.variable(zeros, "total") for _ in range(rows)]

    def accumulate(
        self, builder: Builder, sums: Sequence[Var], lefts: Sequence[Expr], rights: Sequence[Expr]
    ) -> None:
        for accumulator, left in zip(sums, lefts, strict=True):
            total: Expr = accumulator
            for word, right in enumerate(rights):
                total = self._multiply_add(shuffle((left,), (word,)), right, total)
            builder.assign(accumulator, total)

    def _multiply_add(self, left: Expr, right: Expr, total: Expr) -> Expr:
        right = cast(right, total.dtype)
        return multiply_add(left, right, total) if total.dtype.is_float else left * right + total

    def totals(self, sums: Sequence[Expr], lanes: int) -> list[Expr]:
        """A vector for each row."""
        return list(sums)


class _WordMultiplier(Multiplier):
    @property
    def width(self) -> int:
        return INT32.size // self.left.dtype.size

    def words(self, elements: Expr) -> Expr:
        return as_words(elements)


class DotMultiplier(_WordMultiplier):
    def _multiply_add(self, left: Expr, right: Expr, total: Expr) -> Expr:
        return DOT_S8_S8(left, right, total)


class MatrixMultiplier(_WordMultiplier):
    """Each accumulator holds two lanes of two rows."""

    team_rows, team_columns, fewest_words = SUBGROUP_ROWS, SUBGROUP_COLUMNS, 2

    def packed(self, wanted: Packing) -> tuple[Expr, Axis]:
        (row, column), pairs = wanted.seat, wanted.lanes // 2
        pair, element = Axis(pairs), Axis(wanted.run)
        weight = wanted.weight(column * wanted.run + element, row // 2, pair * 2 + row % 2)
        table = stage_over((*wanted.outer, wanted.vector, pair, row, column, element), weight)
        words = lane_numbers(wanted.run // self.width) * self.width
        return self._load(table, {element: words}), pair

    def ones(self, run: int, lanes: int) -> list[Expr]:
        return super().ones(lanes // 2 * self.width, run // self.width)

    def accumulators(self, builder: Builder, rows: int, lanes: int) -> list[Var]:
        return super().accumulators(builder, rows * lanes // 4, 4)

    def accumulate(
        self, builder: Builder, sums: Sequence[Var], lefts: Sequence[Expr], rights: Sequence[Expr]
    ) -> None:
        effect, words = MATRIX_INSTRUCTIONS[self.left.dtype].name, lefts[0].lanes
        # `a` interleaves two loads. Given a mere shuffle, NVIDIA's assembler copies it anew for
        # every product; given arithmetic, with a zero that it cannot foresee, it does so once.
        zero = cast(builder.query(Var("zero"), "global_id", 1), INT32)
        for word in range(0, words, 2):
            for number, total in enumerate(sums):
                row, pair = divmod(number, len(rights))
                picks = (word, words + word, word + 1, words + word + 1)
                a = shuffle(tuple(lefts[2 * row : 2 * row + 2]), picks) ^ zero
                b = shuffle((rights[pair],), (word, word + 1))
                result = Var("product", total.dtype, lanes=total.lanes)
                builder.assign(total, builder.query(result, effect, a, b, total))

    def totals(self, sums: Sequence[Expr], lanes: int) -> list[Expr]:
        pairs = lanes // 2
        return [
            shuffle(
                tuple(sums[first : first + pairs]),
                tuple(4 * (lane // 2) + 2 * row + lane % 2 for lane in range(lanes)),
            )
            for first in range(0, len(sums), pairs)
            for row in range(2)
        ]


def multiplier_for(product: Contraction, capabilities: Capabilities) -> Multiplier:
    """The best that both the device and the operands allow."""
    left, right, initial = product.left, product.right, product.initial

    def has_matrices(dtype: DType) -> bool:
        holds_a_team = capabilities.group_size >= SUBGROUP_ROWS * SUBGROUP_COLUMNS
        return holds_a_team and capabilities.has(MATRIX_INSTRUCTIONS[dtype].name)

    if left.dtype.is_float:
        left, right = _unwidened(left), _unwidened(right)
        is_half = left.dtype is right.dtype is FLOAT16
        kind = MatrixMultiplier if is_half and has_matrices(FLOAT16) else Multiplier
        return kind(left, right, initial)
    left_shift, right_shift = shift_into(INT8, *left.bounds), shift_into(INT8, *right.bounds)
    has_words = has_matrices(INT8) or capabilities.has(DOT_S8_S8.name)
    if left.dtype is not INT32 or left_shift is None or right_shift is None or not has_words:
        stored = next((each for each in (INT8, INT16) if each.holds(*right.bounds)), right.dtype)
        return Multiplier(left, cast(right, stored), initial)
    if left_shift:
        initial -= left_shift * reduce_over("add", product.depth, right)
        initial = flatten(tabulated(initial, [*product.batch, product.column]))
    left, right = cast(left + left_shift, INT8), cast(right + right_shift, INT8)
    kind = MatrixMultiplier if has_matrices(INT8) else DotMultiplier
    return kind(left, right, initial, right_shift)


def _unwidened(value: Expr) -> Expr:
    return value.args[0] if isinstance(value, Cast) and value.args[0].dtype is FLOAT16 else value
