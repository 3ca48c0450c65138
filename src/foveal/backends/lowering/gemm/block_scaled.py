"""Block-scaled products: float sums over blocks, each of which is a scaled sum of codes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from foveal.backends.lowering.gemm.contraction import Contraction, match, shift_into
from foveal.backends.lowering.gemm.products import multiplicands
from foveal.backends.lowering.gemm.storage import NIBBLE, bits_of, packed_narrow, words_of
from foveal.backends.lowering.stages import (
    flatten,
    inline_cheap,
    materialised,
    reads_only_constants,
)
from foveal.core.dtypes import FLOAT32, INT8, INT32, UINT8
from foveal.ir.arithmetic import cast, const, splat
from foveal.ir.bit_fields import evens_then_odds, in_every_field, interleaved_halves
from foveal.ir.expr import Axis, Cast, Expr, Load, Op, Reduce
from foveal.ir.index import known, stride
from foveal.ir.intrinsics import DotProduct
from foveal.ir.tensor import Stage, Tensor, load, reduce_over, stage
from foveal.ir.traverse import find, is_op, outside_reductions, replace, substitute


class BlockScaledProduct(NamedTuple):
    """A product of quantized activations and constant weights, with scales for blocks of depth.

    total = sum(left_scale * right_scale * sum(left * (codes - zero_point) over step) over block)
    """

    contraction: Contraction
    """The same sum in float32, from dequantized operands."""
    block: Axis
    step: Axis
    left: Load
    left_scale: Expr
    codes: Expr
    zero_point: Expr
    right_scale: Expr

    @property
    def bits(self) -> int:
        """The bits in which a weight is stored."""
        return NIBBLE if bits_of(self.codes) == NIBBLE else INT8.bits

    def suits(self, dot: DotProduct) -> bool:
        """Whether a block is whole words of weights, and the instruction takes the activations."""
        is_whole = known(self.step.extent) % (INT32.bits // self.bits) == 0
        return is_whole and dot.right.is_signed and self.bits <= dot.left_bits

    def by_dot_products(
        self,
        dot: DotProduct,
        column: Expr,
        outer: Sequence[Axis],
        inner: Sequence[Axis],
        lanes: int,
    ) -> Expr:
        """The sum for a `column`, with weights packed along `outer`, the depth and then `inner`.

        Weights are the instruction's first operand, which nibbles fit even if it is unsigned. Zero
        points leave the sum as a multiple of the sum of a block's activations, which starts it.
        """
        codes, zero_point, scale = (
            substitute(each, {self.contraction.column: column})
            for each in (self.codes, self.zero_point, self.right_scale)
        )
        block, step, bits = self.block, self.step, self.bits
        per_word, parts = INT32.bits // bits, dot.left.bits // bits
        word = Axis(known(step.extent) // per_word, "k")

        # A part is every `parts`-th field, and must hold the codes of consecutive steps.
        words = words_of(codes, step, word, bits)
        if parts > 1:
            words = (evens_then_odds if dot.width == 2 else interleaved_halves)(words, bits)
        shift = _shift_of_bytes(codes, dot) if bits == INT8.bits else 0
        if shift:
            words ^= in_every_field(abs(shift), bits)
        words = flatten(materialised(words, [*outer, block, word, *inner]))

        activations = self._activations_for(dot)
        term = None
        for part in range(parts):
            weights = words >> part * bits & in_every_field((1 << bits) - 1, dot.left.bits)
            first = substitute(self.left.args[0], {step: word * per_word + part * dot.width})
            term = dot(weights, splat(load(activations, (first,), INT32), lanes), term)
        assert term is not None

        order = [*outer, block, *inner]
        start = self._correction(zero_point + shift, order)
        factor = self.left_scale * flatten(packed_narrow(scale, order))
        scaled = cast(reduce_over("add", [word], term, start), FLOAT32) * factor
        initial = substitute(self.contraction.initial, {self.contraction.column: column})
        return reduce_over("add", [block], scaled, initial)

    def _activations_for(self, dot: DotProduct) -> Tensor:
        source = self.left.tensor
        if source.dtype is dot.right:
            return source
        return stage(source.shape, lambda *at: cast(source[at], dot.right))

    def _correction(self, zero_point: Expr, order: Sequence[Axis]) -> Expr:
        """Minus the zero point times the sum of a block's activations, which a stage holds."""
        sums = reduce_over("add", [self.step], cast(self.left, INT32))
        rows = [*self.contraction.batch, *self.contraction.rows, self.block]
        if find(Load, zero_point):
            return flatten(materialised(-sums, rows) * packed_narrow(zero_point, order))
        return flatten(materialised(sums * -zero_point, rows))


def _shift_of_bytes(codes: Expr, dot: DotProduct) -> int:
    """What to add to 8-bit codes for the instruction to read them. A part of a word is unsigned."""
    shift = shift_into(dot.left if dot.left.size == 1 else UINT8, *codes.bounds)
    assert shift is not None
    return 0 if not shift else 128 if shift > 0 else -128


def match_block_scaled(target: Stage, body: Expr) -> BlockScaledProduct | None:
    """`body` as a block-scaled product that fills `target`, if it is one."""
    loops = [each for each in outside_reductions(body) if isinstance(each, Reduce)]
    if len(loops) != 1 or not (scaled := multiplicands(outer := loops[0])):
        return None
    sums, factor = scaled
    inner = sums.args[0] if isinstance(sums, Cast) and sums.dtype is FLOAT32 else None
    if not isinstance(inner, Reduce) or not (factors := multiplicands(inner)):
        return None
    axes = (*outer.axes, *inner.axes)
    if len(axes) != 2 or not all(isinstance(axis.extent, int) for axis in axes):
        return None
    (block, step), size = axes, known(axes[1].extent)
    activation, right = flatten(inline_cheap(factors[0])), inline_cheap(factors[1])
    if not isinstance(left := cast(activation, INT8), Load) or cast(left, INT32) is not activation:
        return None
    if inner.initial is not const(0, INT32) or stride(left.args[0], step) != 1:
        return None
    codes, zero_point = _less_zero_point(right, step)
    left_scale, right_scale = _by_side(flatten(inline_cheap(factor)))
    is_narrow = any(dtype.holds(*codes.bounds) for dtype in (INT8, UINT8))
    if not is_narrow or not reads_only_constants(right):
        return None

    depth = Axis(known(block.extent) * size, "k")
    real = cast(left, FLOAT32) * left_scale, cast(right, FLOAT32) * right_scale
    term = substitute(real[0] * real[1], {block: depth // size, step: depth % size})
    found = match(target, replace(body, {outer: Reduce("add", (depth,), term, outer.initial)}))
    if not found or found.batch or not isinstance(found.column.extent, int):
        return None
    if found.column not in target.axes:  # Groups of columns have axes of their own.
        return None
    return BlockScaledProduct(found, block, step, left, left_scale, codes, zero_point, right_scale)


def _less_zero_point(value: Expr, step: Axis) -> tuple[Expr, Expr]:
    """Writes an int32 as `codes - zero_point`, where the zero point is the same at every step."""
    if isinstance(value, Op) and value.name in ("add", "sub") and step not in value.args[1].free:
        codes, zero_point = _less_zero_point(value.args[0], step)
        return codes, zero_point + (value.args[1] if value.name == "sub" else -value.args[1])
    return value, const(0, INT32)


def _by_side(factor: Expr) -> tuple[Expr, Expr]:
    """Writes a factor as one that is known only at run time, times one that is constant."""
    left: Expr = const(1, FLOAT32)
    right = left
    for part in factor.args if is_op(factor, "mul") else (factor,):
        left, right = (left, right * part) if reads_only_constants(part) else (left * part, right)
    return left, right
