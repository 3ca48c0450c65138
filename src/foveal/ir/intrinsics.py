"""Operations that some machines have and others lack, with their portable expansions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from foveal.core.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from foveal.core.matrix_instructions import MATRIX_INSTRUCTIONS, MatrixInstruction
from foveal.ir.arithmetic import (
    bitcast,
    cast,
    clamp,
    const,
    equal,
    is_nan,
    maximum,
    minimum,
    multiply_add,
    op,
    select,
    splat,
)
from foveal.ir.bit_fields import word_of
from foveal.ir.expr import Expr, Op, Packed, Shuffle
from foveal.ir.operations import FLOAT, INTEGER, OPERATIONS, Operation, declare


def expand(node: Op) -> Expr | None:
    """The node in basic operations, which vectorise anywhere, or `None` if it has no such form."""
    expansion = OPERATIONS[node.name].expansion
    return expansion(node) if expansion else None


@dataclass(frozen=True)
class DotProduct:
    """The operation of a dot-product row of `MATRIX_INSTRUCTIONS`, such as `sdot` or `dp4a`.

    It multiplies the narrow integers that are packed in two int32 words, and adds the products to
    an int32. Call it to make such a node.
    """

    name: str
    left: DType
    right: DType
    width: int
    """How many elements a word holds."""
    left_bits: int
    """How many low bits of each left element may be set."""

    def __call__(self, left: Expr, right: Expr, addend: Expr | None = None) -> Expr:
        return Op(self.name, (left, right, const(0, INT32) if addend is None else addend), INT32)

    def word(self, elements: Sequence[Expr]) -> Expr:
        """The elements packed side by side, the first in the lowest bits."""
        return word_of(elements, self.left.bits)

    def expand(self, node: Op) -> Expr:
        """The same sum in basic operations."""
        left, right, addend = node.args
        for shift in range(0, INT32.bits, self.left.bits):
            a, b = cast(left >> shift, self.left), cast(right >> shift, self.right)
            addend = addend + cast(a, INT32) * cast(b, INT32)
        return addend


def _declared(row: MatrixInstruction) -> DotProduct:
    dot = DotProduct(row.name, row.left, row.right, row.depth, row.left_bits)
    declare(Operation(dot.name, (INT32, INT32, INT32), INT32, expansion=dot.expand))
    return dot


DOT_PRODUCTS = {row.name: _declared(row) for row in MATRIX_INSTRUCTIONS if row.is_dot_product}
DOT_U8_S8 = DOT_PRODUCTS["dot_uint8_int8"]
DOT_U4_S8 = DOT_PRODUCTS["dot_uint4_int8"]
DOT_S8_S8 = DOT_PRODUCTS["dot_int8_int8"]
DOT_S16_S16 = DOT_PRODUCTS["dot_int16_int16"]


def interleaved(elements: Sequence[Expr]) -> Expr:
    """Four bytes as a word, like `DotProduct.word`. Across a vector, it is one shuffle."""
    return Op(INTERLEAVE, tuple(elements), INT32)


def _expand_interleave(node: Op) -> Expr:
    sources = list(dict.fromkeys(node.args))
    picks = (
        sources.index(arg) * node.lanes + lane for lane in range(node.lanes) for arg in node.args
    )
    vectors = tuple(splat(source, node.lanes) for source in sources)
    return Packed(Shuffle(vectors, tuple(picks)), len(node.args), INT32)


INTERLEAVE = declare(
    Operation(
        "interleave",
        (INTEGER,) * 4,
        INT32,
        expansion=_expand_interleave,
        constraint=lambda byte, *_: byte.size == 1,
    )
)
TRAILING_ZEROS = declare(Operation("trailing_zeros", (INTEGER,), INTEGER))


LIKELY = declare(Operation("likely", (BOOL,), BOOL, np.asarray, expansion=lambda n: n.args[0]))


def likely(condition: Expr) -> Expr:
    """The condition, marked as nearly always true. A hot loop gets a fast path for that case."""
    return op(LIKELY, condition)


def exp(x: Expr) -> Expr:
    return op("exp", x)


def exp_up_to_one(x: Expr) -> Expr:
    """`exp` of what is not positive, in fewer steps. Powers below float32's normal range are 0."""
    if x.dtype is not FLOAT32:
        return exp(x)
    x = maximum(x, -_EXPONENT_BIAS * math.log(2))
    magic = const(1.5 * 2**MANTISSA_BITS + _EXPONENT_BIAS, FLOAT32)
    shifted = multiply_add(x, 1 / math.log(2), magic)
    series = polynomial(multiply_add(shifted - magic, -math.log(2), x), _EXP_SERIES)
    return series * bitcast(bitcast(shifted, INT32) << MANTISSA_BITS, FLOAT32)


def log(x: Expr) -> Expr:
    return op("log", x)


def tanh(x: Expr) -> Expr:
    return op("tanh", x)


def lane_bits(conditions: Expr) -> Expr:
    """An int64 whose bit `n` is lane `n` of a vector of bools. Only CPU kernels have it."""
    return Packed(conditions, conditions.lanes, INT64)


def all_lanes(conditions: Expr) -> Expr:
    """Whether every lane of a vector of bools is true. Only CPU kernels have it."""
    return equal(lane_bits(conditions), (1 << conditions.lanes) - 1)


def trailing_zeros(bits: Expr) -> Expr:
    """The number of the lowest set bit, which must exist. Only CPU kernels have it."""
    return Op(TRAILING_ZEROS, (bits,), bits.dtype)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """A polynomial in `x` by Horner's rule. The constant term comes first in `coefficients`."""
    total: Expr = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def saturating_curve(
    x: Expr, reach: float, numerator: Sequence[float], denominator: Sequence[float]
) -> Expr:
    """`x` times a ratio of polynomials in its square, which comes to -1 and 1 at `reach`."""
    square = minimum(x * x, reach**2)
    return clamp(x * polynomial(square, numerator) / polynomial(square, denominator), -1, 1)


MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_EXP_IS_ZERO_FROM = -104.0
_LN2_HIGH = 355 / 512  # Few enough bits that its multiples are exact.
_LN2_LOW = math.log(2) - _LN2_HIGH

# These are minimax fits for the relative error: 9e-8 for exp, and 2e-8 for tanh.
_EXP_SERIES = (1.0, 0.9999997, 0.49999145, 0.1666764, 0.041898392, 0.008290229)
_TANH_NUMERATOR = (1.0, 0.13381024, 0.0034955868, 2.060906e-5, 1.33546365e-8)
_TANH_DENOMINATOR = (1.0, 0.4671434, 0.025876977, 3.2856327e-4, 7.7765475e-7)
_TANH_REACH = 9.0


def _expand_exp(x: Expr) -> Expr:
    """exp(x) = 2^n exp(r), with |r| at most ln(2) / 2."""
    x = clamp(x, _EXP_IS_ZERO_FROM, 89.0)
    # Adding 1.5 * 2^23 leaves the rounded value in the low bits, and is harmless for NaN.
    magic = const(1.5 * 2**MANTISSA_BITS + 2 * _EXPONENT_BIAS, FLOAT32)
    shifted = multiply_add(x, 1 / math.log(2), magic)
    n, exponents = shifted - magic, bitcast(shifted, INT32)
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    # A product that underflows is slow, and a softmax has one for every masked position.
    series = select(x <= _EXP_IS_ZERO_FROM, 0, polynomial(r, _EXP_SERIES))
    # Two factors reach both the subnormals and infinity. Those bits hold the bias of each.
    first, second = (
        bitcast(exponent << MANTISSA_BITS, FLOAT32)
        for exponent in (exponents >> 1, exponents - (exponents >> 1))
    )
    return series * first * second


def _expand_log(x: Expr) -> Expr:
    """log(x) = n ln(2) + 2 atanh((m - 1) / (m + 1)), with m within a factor sqrt(2) of 1."""
    subnormal = x < 2.0 ** (1 - _EXPONENT_BIAS)
    bits = bitcast(select(subnormal, x * 2.0**MANTISSA_BITS, x), INT32)
    exponent = (bits - bitcast(const(math.sqrt(0.5), FLOAT32), INT32)) >> MANTISSA_BITS
    m = bitcast(bits - (exponent << MANTISSA_BITS), FLOAT32)
    n = cast(select(subnormal, exponent - MANTISSA_BITS, exponent), FLOAT32)
    s = (m - 1) / (m + 1)
    series = s * polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    finite = multiply_add(n, _LN2_HIGH, multiply_add(n, _LN2_LOW, series))
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x <= 0) | equal(x, math.inf) | is_nan(x), special, finite)


def _expand_tanh(x: Expr) -> Expr:
    return saturating_curve(x, _TANH_REACH, _TANH_NUMERATOR, _TANH_DENOMINATOR)


def _for_float32(formula: Callable[[Expr], Expr]) -> Callable[[Op], Expr | None]:
    """An expansion that leaves other types to the platform's maths library."""
    return lambda node: formula(*node.args) if node.dtype is FLOAT32 else None


declare(Operation("exp", (FLOAT,), FLOAT, np.exp, expansion=_for_float32(_expand_exp)))
declare(Operation("log", (FLOAT,), FLOAT, np.log, expansion=_for_float32(_expand_log)))
declare(Operation("tanh", (FLOAT,), FLOAT, np.tanh, expansion=_for_float32(_expand_tanh)))


def expand_extreme(node: Op) -> Expr:
    """A float minimum or maximum, for machines whose own does not always pass NaN on.

    The comparison is the one that x86 does in a single instruction, and the test for NaN folds
    away when the other operand is a constant.
    """
    second, first = node.args
    plain = select(first < second if node.name == "min" else second < first, first, second)
    return select(is_nan(first), first, plain)
