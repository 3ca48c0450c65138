"""MMA atoms, the arithmetic of a GEMM: multiply-adds, dot products, or a matrix instruction.

Weights are packed for whichever is chosen, so the order of depth and of columns within a step is
free. It is picked so that every work-item loads and stores whole vectors, whatever the instruction.
A word is what an atom takes as one operand: an element, or several narrow ones in 32 bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.lowering.gemm.contraction import Contraction, shift_into
from foveal.backends.lowering.gemm.products import split_constant, top_bits
from foveal.backends.lowering.gemm.storage import stored_weights
from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.backends.lowering.loops.summation import LONGEST_GEMM_RUN
from foveal.backends.lowering.loops.vectors import first_offset
from foveal.backends.lowering.stages import flatten, materialised
from foveal.core.dtypes import FLOAT16, INT8, INT16, INT32, UINT8, DType
from foveal.core.matrix_instructions import MMA_SYNC
from foveal.ir.arithmetic import cast, const, multiply_add, select, shuffle, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Cast, Const, Expr, Extent, Load, Op, Packed, Var
from foveal.ir.index import is_multiple, ravel
from foveal.ir.intrinsics import DOT_S8_S8
from foveal.ir.tensor import Stage, load, reduce_over, stage_over

_FLOAT16_LEEWAY = 100
"""The tolerance of float16 over that of float32."""


@dataclass(frozen=True)
class WeightPacking:
    """The weights that one work-item needs for one vector of its tile, at one step."""

    outer: Sequence[Axis]
    """The axes that choose the batch entry and the step."""
    vector: Axis
    in_subgroup: tuple[Axis, Axis]
    """The work-item's row and column within its subgroup."""
    run: int
    lanes: int
    weight: Callable[[Extent, Extent, Extent], Expr]
    """The weight for an element of the step, a column of the subgroup, and a lane."""


@dataclass(frozen=True)
class MmaAtom:
    """The way in which a register tile multiplies and accumulates. This base uses multiply-adds.

    The sum that it computes is `initial + sum(left * (right - right_shift))`.
    """

    subgroup_rows: ClassVar[int] = 1
    subgroup_columns: ClassVar[int] = 1
    """The grid of work-items that multiply together. Those in a row divide up each step."""
    fewest_words: ClassVar[int] = 1
    """The fewest words in a work-item's part of a step, and rows and lanes in its tile."""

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
        return LONGEST_GEMM_RUN * (_FLOAT16_LEEWAY if self.left.dtype is FLOAT16 else 1)

    def words(self, elements: Expr) -> Expr:
        """A vector of the left operand's elements, as words."""
        return cast(elements, self.initial.dtype)

    def packed(self, wanted: WeightPacking) -> tuple[Expr, Axis]:
        """A load of the weights from a stage that packs them, and the axis of that load's parts.

        A step needs one load for each part, which here is a word of depth.
        """
        words, lanes = wanted.run // self.width, lane_numbers(wanted.lanes)
        word, lane, element = Axis(words), Axis(wanted.lanes), Axis(self.width)
        weight = wanted.weight(word * self.width + element, 0, lane)
        packed = stage_over((*wanted.outer, word, wanted.vector, lane, element), weight)
        return self._load(packed, {lane: lanes, element: 0}), word

    def _load(self, packed: Stage, at: dict[Axis, Extent]) -> Expr:
        offset = ravel([at.get(axis, axis) for axis in packed.axes], packed.shape)
        return load(packed, (offset,), INT32 if self.width > 1 else None)

    def ones(self, run: int, lanes: int) -> list[Expr]:
        """Weights with which every lane sums its row of `left`."""
        return [splat(DOT_S8_S8.word([const(1, INT8)] * self.width), lanes)] * (run // self.width)

    def accumulators(self, builder: Builder, rows: int, lanes: int) -> list[Var]:
        """New zeroed variables for one vector of each of a tile's rows."""
        zeros = splat(const(0, self.initial.dtype), lanes)
        return [builder.variable(zeros, "total") for _ in range(rows)]

    def accumulate(
        self, builder: Builder, sums: Sequence[Var], lefts: Sequence[Expr], rights: Sequence[Expr]
    ) -> None:
        """Emits one step. `lefts` has the words of each row, and `rights` the weights' parts."""
        for accumulator, left in zip(sums, lefts, strict=True):
            total: Expr = accumulator
            for word, right in enumerate(rights):
                total = self._multiply_add(shuffle((left,), (word,)), right, total)
            builder.assign(accumulator, total)

    def _multiply_add(self, left: Expr, right: Expr, total: Expr) -> Expr:
        right = cast(right, total.dtype)
        return multiply_add(left, right, total) if total.dtype.is_float else left * right + total

    def totals(self, sums: Sequence[Expr], lanes: int) -> list[Expr]:
        """The accumulators' values, rearranged as one vector for each row."""
        return list(sums)


class DecodingAtom(MmaAtom):
    """Multiply-adds with weights that stay narrow. `right` decodes them, from rows of columns."""

    def packed(self, wanted: WeightPacking) -> tuple[Expr, Axis]:
        element = Axis(wanted.run)
        weights = wanted.weight(element, 0, lane_numbers(wanted.lanes))
        return splat(weights, wanted.lanes), element


class _WordAtom(MmaAtom):
    """An atom whose operands are narrow elements, packed into 32-bit words."""

    @property
    def width(self) -> int:
        return INT32.size // self.left.dtype.size

    def words(self, elements: Expr) -> Expr:
        return _as_words(elements)


class DotAtom(_WordAtom):
    """The atom for a dot product of four signed bytes, such as `dp4a`."""

    def _multiply_add(self, left: Expr, right: Expr, total: Expr) -> Expr:
        return DOT_S8_S8(left, right, total)


class MatrixAtom(_WordAtom):
    """The atom for `mma.sync`. Each accumulator holds two lanes of two rows."""

    subgroup_rows, subgroup_columns = MMA_SYNC[INT8].subgroup
    fewest_words = 2

    def packed(self, wanted: WeightPacking) -> tuple[Expr, Axis]:
        (row, column), pairs = wanted.in_subgroup, wanted.lanes // 2
        pair, element = Axis(pairs), Axis(wanted.run)
        weight = wanted.weight(column * wanted.run + element, row // 2, pair * 2 + row % 2)
        packed = stage_over((*wanted.outer, wanted.vector, pair, row, column, element), weight)
        words = lane_numbers(wanted.run // self.width) * self.width
        return self._load(packed, {element: words}), pair

    def ones(self, run: int, lanes: int) -> list[Expr]:
        return super().ones(lanes // 2 * self.width, run // self.width)

    def accumulators(self, builder: Builder, rows: int, lanes: int) -> list[Var]:
        return super().accumulators(builder, rows * lanes // 4, 4)

    def accumulate(
        self, builder: Builder, sums: Sequence[Var], lefts: Sequence[Expr], rights: Sequence[Expr]
    ) -> None:
        effect, words = MMA_SYNC[self.left.dtype].name, lefts[0].lanes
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


def atom_for(contraction: Contraction, capabilities: Capabilities) -> MmaAtom:
    """The best atom that both the device and the operands allow."""
    left, right, initial = contraction.left, contraction.right, contraction.initial

    def has_matrices(dtype: DType) -> bool:
        holds_a_subgroup = capabilities.group_size >= math.prod(MMA_SYNC[dtype].subgroup)
        return holds_a_subgroup and capabilities.has(MMA_SYNC[dtype].name)

    if left.dtype.is_float:
        left, right = _unwidened(left), _unwidened(right)
        is_half = left.dtype is right.dtype is FLOAT16
        weights = None if right.dtype is FLOAT16 else stored_weights(contraction)
        if weights:
            order = [*contraction.batch, weights.depth, contraction.column]
            return DecodingAtom(left, weights.packed(order), initial)
        kind = MatrixAtom if is_half and has_matrices(FLOAT16) else MmaAtom
        return kind(left, right, initial)
    left_shift, right_shift = shift_into(INT8, *left.bounds), shift_into(INT8, *right.bounds)
    has_words = has_matrices(INT8) or capabilities.has(DOT_S8_S8.name)
    if left.dtype is not INT32 or left_shift is None or right_shift is None or not has_words:
        stored = next((each for each in (INT8, INT16) if each.holds(*right.bounds)), right.dtype)
        return MmaAtom(left, cast(right, stored), initial)
    if left_shift:
        initial -= left_shift * reduce_over("add", contraction.depth, right)
        initial = flatten(materialised(initial, [*contraction.batch, contraction.column]))
    left, right = cast(left + left_shift, INT8), cast(right + right_shift, INT8)
    kind = MatrixAtom if has_matrices(INT8) else DotAtom
    return kind(left, right, initial, right_shift)


def _unwidened(value: Expr) -> Expr:
    """The float16 value that this one is a cast of, or else the value itself."""
    return value.args[0] if isinstance(value, Cast) and value.args[0].dtype is FLOAT16 else value


def _as_words(elements: Expr) -> Expr:
    """A vector of narrow elements as int32 words, without taking apart what is merely loaded."""
    dtype = elements.dtype
    width = INT32.size // dtype.size
    match elements:
        case Const():
            word = dtype.numpy.type(elements.value).repeat(width).view(INT32.numpy)
            return const(word[0], INT32)
        case Load() if elements.lanes > 1:
            first = first_offset(elements)
            if first is not None and is_multiple(first, width):
                words = lane_numbers(elements.lanes // width) * width
                return load(elements.tensor, (first + words,), INT32)
        case Op(name="select") if elements.args[0].lanes == 1:
            return select(elements.args[0], *map(_as_words, elements.args[1:]))
        case Cast() if dtype is INT8:
            codes, constant = split_constant(elements.args[0])
            if codes.dtype is UINT8 and constant == INT8.limits[0]:
                return _as_words(codes) ^ top_bits(INT8)
    return Packed(splat(elements, max(elements.lanes, width)), width, INT32)
