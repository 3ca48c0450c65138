"""Recognises sums of products, and restates integer ones exactly in cheaper arithmetic."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.lowering.stages import materialised, reads_only_constants
from foveal.core.dtypes import FLOAT32, INT32, LARGEST_EXACT_FLOAT32, UINT8, DType
from foveal.ir.arithmetic import cast, const
from foveal.ir.expr import Axis, Cast, Const, Expr, Load, Op, Reduce
from foveal.ir.index import as_extent, stride
from foveal.ir.intrinsics import DOT_S8_S8, DotProduct
from foveal.ir.tensor import load, reduce_over
from foveal.ir.traverse import loop_variables, rewrite, substitute


def multiplicands(node: Expr) -> tuple[Expr, ...] | None:
    """The two factors, if `node` is a sum of products."""
    if isinstance(node, Reduce) and node.kind == "add":
        term = node.term
        if isinstance(term, Op) and term.name == "mul":
            return term.args
    return None


def split_constant(value: Expr) -> tuple[Expr, int]:
    """Writes a widened integer as `narrow + constant`: a code, and minus its zero point."""
    constant = 0
    if isinstance(value, Op) and value.name == "add" and isinstance(last := value.args[1], Const):
        value, constant = value.args[0], int(last.value)
    is_widening = isinstance(value, Cast) and value.args[0].dtype.is_integer
    if is_widening and value.dtype.holds(*value.args[0].bounds):
        value = value.args[0]
    return value, constant


def sum_in_float(expr: Expr, axes: Sequence[Axis]) -> Expr:
    """Does short int32 sums with constant weights in float32, where they stay whole and exact.

    Every machine has a fast float multiply-add; few have one for int32.
    """

    def fits(value: Expr) -> bool:
        return max(map(abs, value.bounds)) <= LARGEST_EXACT_FLOAT32

    def restated(node: Expr) -> Expr | None:
        total = node.args[0] if isinstance(node, Cast) and node.dtype is FLOAT32 else node
        factors = multiplicands(total) if total is not node and total.dtype is INT32 else None
        if not factors or not isinstance(total, Reduce):
            return None
        if not loop_variables(total).issubset(axes):  # It lies within another sum.
            return None
        (codes, constant), weights = split_constant(factors[0]), factors[1]
        products = reduce_over("add", total.axes, cast(codes, INT32) * weights)
        if not fits(products) or not all(map(reads_only_constants, (weights, total.initial))):
            return None
        start = total.initial + constant * reduce_over("add", total.axes, weights)
        term = cast(codes, FLOAT32) * materialised(cast(weights, FLOAT32), [*total.axes, *axes])
        if fits(start + products) and fits(start):
            return reduce_over("add", total.axes, term, materialised(cast(start, FLOAT32), axes))
        exact = cast(reduce_over("add", total.axes, term), INT32) + materialised(start, axes)
        return cast(exact, FLOAT32)

    return rewrite(expr, restated)


def top_bits(dtype: DType) -> Expr:
    """A word with each element's top bit set. To xor it shifts between signed and unsigned."""
    return const(sum(1 << bit for bit in range(dtype.bits - 1, INT32.bits, dtype.bits)), INT32)


def sum_by_words(
    reduction: Reduce, dot: DotProduct, shared: dict[object, Axis]
) -> tuple[Reduce, Expr] | None:
    """A sum of consecutive bytes, or of their squares, as one by `dot` and one of the remainder.

    `shared` remembers the new axes, so that reductions that had one loop still have one.
    """
    *outer, last = reduction.axes
    factors = multiplicands(reduction) or (reduction.term,)
    codes, constant = split_constant(factors[0])
    is_sum = reduction.kind == "add" and reduction.dtype is INT32 and len(set(factors)) == 1
    if not is_sum or constant or not isinstance(codes, Load) or stride(codes.args[0], last) != 1:
        return None
    per_word = INT32.size // UINT8.size
    if codes.dtype is not UINT8 or dot is DOT_S8_S8 or last.bounds[1] < 16 * per_word:
        return None
    word = shared.setdefault((last, "words"), Axis(as_extent(last.extent // per_word), "k"))
    rest = shared.setdefault((last, "rest"), Axis(as_extent(last.extent % per_word), "k"))
    packed = load(codes.tensor, (substitute(codes.args[0], {last: word * per_word}),), INT32)
    term = _sum_of_word(packed, dot, of_squares=len(factors) == 2)
    left_over = substitute(reduction.term, {last: word.extent * per_word + rest})
    words = Reduce("add", (*outer, word), term, reduction.initial)
    return words, reduce_over("add", [*outer, rest], left_over)


def _sum_of_word(packed: Expr, dot: DotProduct, *, of_squares: bool) -> Expr:
    """The sum of a word's four bytes, or of their squares."""
    ones = dot.word([const(1, dot.right)] * dot.width)
    if dot.left is not UINT8:
        even, odd = (packed >> shift & 0x00FF00FF for shift in (0, 8))
        return dot(even, even, dot(odd, odd)) if of_squares else dot(even + odd, ones)
    plain = dot(packed, ones)
    # x * x = x * (x - 128) + 128 * x, where both factors of the first product fit the instruction.
    return dot(packed, packed ^ top_bits(UINT8), plain << 7) if of_squares else plain
