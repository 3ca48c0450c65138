"""Operations that some machines have and others lack, each with a portable expansion."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from foveal.core.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, UINT16, DType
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
from foveal.ir.expr import Expr, Op, Packed, Shuffle


@dataclass(frozen=True)
class DotProduct:
    """Multiplies the narrow integers packed in two int32 words, and adds them to an int32."""

    left: DType
    right: DType

    @property
    def name(self) -> str:
        return f"dot_{self.left}_{self.right}"

    @property
    def width(self) -> int:
        """How many elements a word holds."""
        return INT32.size // self.left.size

    def __call__(self, left: Expr, right: Expr, addend: Expr | None = None) -> Expr:
        return Op(self.name, (left, right, const(0, INT32) if addend is None else addend), INT32)

    def word(self, elements: Sequence[Expr]) -> Expr:
        """The elements packed side by side, the first in the lowest bits."""
        packed: Expr = const(0, INT32)
        for place, element in enumerate(elements):
            bits = cast(element, INT32) & (1 << element.dtype.bits) - 1
            packed |= bits << place * self.left.bits
        return packed

    def expand(self, left: Expr, right: Expr, addend: Expr) -> Expr:
        for shift in range(0, INT32.bits, self.left.bits):
            a, b = cast(left >> shift, self.left), cast(right >> shift, self.right)
            addend = addend + cast(a, INT32) * cast(b, INT32)
        return addend


DOT_U8_S8 = DotProduct(UINT8, INT8)
DOT_S8_S8 = DotProduct(INT8, INT8)
DOT_S16_S16 = DotProduct(INT16, INT16)
DOT_PRODUCTS = {dot.name: dot for dot in (DOT_U8_S8, DOT_S8_S8, DOT_S16_S16)}


INTERLEAVE = "interleave"


def interleaved(elements: Sequence[Expr]) -> Expr:
    """Four bytes as a word, like `DotProduct.word`. Across a vector, it is one shuffle."""
    return Op(INTERLEAVE, tuple(elements), INT32)


def expand_interleave(node: Op) -> Expr:
    sources = list(dict.fromkeys(node.args))
    picks = (
        sources.index(arg) * node.lanes + lane for lane in range(node.lanes) for arg in node.args
    )
    vectors = tuple(splat(source, node.lanes) for source in sources)
    return Packed(Shuffle(vectors, tuple(picks)), len(node.args), INT32)


def exp(x: Expr) -> Expr:
    return op("exp", x)


def log(x: Expr) -> Expr:
    return op("log", x)


def tanh(x: Expr) -> Expr:
    return op("tanh", x)


def lane_bits(conditions: Expr) -> Expr:
    """An int64 whose bit `n` is lane `n` of a vector of bools. Only CPU kernels have it."""
    return Packed(conditions, conditions.lanes, INT64)


def all_lanes(conditions: Expr) -> Expr:
    return equal(lane_bits(conditions), (1 << conditions.lanes) - 1)


def trailing_zeros(bits: Expr) -> Expr:
    """The number of the lowest set bit, which must exist. Only CPU kernels have it."""
    return Op("trailing_zeros", (bits,), bits.dtype)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule, with the constant term first."""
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


_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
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
    magic = const(1.5 * 2**_MANTISSA_BITS + 2 * _EXPONENT_BIAS, FLOAT32)
    shifted = multiply_add(x, 1 / math.log(2), magic)
    n, exponents = shifted - magic, bitcast(shifted, INT32)
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    # A product that underflows is slow, and a softmax has one for every masked position.
    series = select(x <= _EXP_IS_ZERO_FROM, 0, polynomial(r, _EXP_SERIES))
    # Two factors reach both the subnormals and infinity. Those bits hold the bias of each.
    first, second = (
        bitcast(exponent << _MANTISSA_BITS, FLOAT32)
        for exponent in (exponents >> 1, exponents - (exponents >> 1))
    )
    return series * first * second


def _expand_log(x: Expr) -> Expr:
    """log(x) = n ln(2) + 2 atanh((m - 1) / (m + 1)), with m within a factor sqrt(2) of 1."""
    subnormal = x < 2.0 ** (1 - _EXPONENT_BIAS)
    bits = bitcast(select(subnormal, x * 2.0**_MANTISSA_BITS, x), INT32)
    exponent = (bits - bitcast(const(math.sqrt(0.5), FLOAT32), INT32)) >> _MANTISSA_BITS
    m = bitcast(bits - (exponent << _MANTISSA_BITS), FLOAT32)
    n = cast(select(subnormal, exponent - _MANTISSA_BITS, exponent), FLOAT32)
    s = (m - 1) / (m + 1)
    series = s * polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    finite = multiply_add(n, _LN2_HIGH, multiply_add(n, _LN2_LOW, series))
    special = select(equal(x, 0), -math.inf, select(x < 0, math.nan, x))
    return select((x <= 0) | equal(x, math.inf) | is_nan(x), special, finite)


def _expand_tanh(x: Expr) -> Expr:
    return saturating_curve(x, _TANH_REACH, _TANH_NUMERATOR, _TANH_DENOMINATOR)


_FLOAT32_EXPANSIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": _expand_exp,
    "log": _expand_log,
    "tanh": _expand_tanh,
}


def has_expansion(node: Op) -> bool:
    return node.name in DOT_PRODUCTS or (node.dtype is FLOAT32 and node.name in _FLOAT32_EXPANSIONS)


def expand(node: Op) -> Expr:
    """The same value from plain operations, which vectorise on any machine."""
    if node.name in DOT_PRODUCTS:
        return DOT_PRODUCTS[node.name].expand(*node.args)
    return _FLOAT32_EXPANSIONS[node.name](*node.args)


_HALF_SHIFT, _HALF_REBIAS = 13, 112
"""How many more mantissa bits a float32 has than a float16, and how much greater a bias."""
_HALF_SIGN, _HALF_INFINITY, _HALF_NAN = 0x8000, 0x7C00, 0x7E00


def expand_from_half(bits: Expr) -> Expr:
    """The float32 that equals a float16, from its uint16 bits."""
    wide = cast(bits, INT32)
    magnitude = wide & _HALF_SIGN - 1
    finite = bitcast(magnitude << _HALF_SHIFT, FLOAT32) * 2.0**_HALF_REBIAS
    special = select(equal(magnitude, _HALF_INFINITY), const(math.inf, FLOAT32), math.nan)
    unsigned = bitcast(select(magnitude < _HALF_INFINITY, finite, special), INT32)
    return bitcast(unsigned | (wide & _HALF_SIGN) << UINT16.bits, FLOAT32)


def expand_to_half(x: Expr) -> Expr:
    """The uint16 bits of the float16 that is nearest to a float32, with ties to even."""
    bits = bitcast(abs(x), INT32)
    rounded = bits + (1 << _HALF_SHIFT - 1) - 1 + (bits >> _HALF_SHIFT & 1)
    normal = minimum(rounded - (_HALF_REBIAS << _MANTISSA_BITS) >> _HALF_SHIFT, _HALF_INFINITY)
    # Beside one half, a float32's last place is that of a subnormal float16.
    subnormal = bitcast(abs(x) + 0.5, INT32) - bitcast(const(0.5, FLOAT32), INT32)
    magnitude = select(is_nan(x), _HALF_NAN, select(abs(x) < 2.0**-14, subnormal, normal))
    return cast(magnitude | bitcast(x, INT32) >> UINT16.bits & _HALF_SIGN, UINT16)


RARE_REMAINDER = "rare_remainder"
"""The remainder of natural numbers, the first of which is nearly always the smaller already."""


def expand_border(node: Op) -> Expr:
    """One of the `BORDERS`. Only an index that is a whole image away needs a division."""
    position, extent = node.args
    if node.name == "replicate":
        return minimum(maximum(position, 0), extent - 1)
    mirrored = maximum(position, -position - (node.name != "reflect101"))
    period = {"wrap": extent, "reflect": 2 * extent, "reflect101": maximum(2 * extent - 2, 1)}
    turned = Op(RARE_REMAINDER, (mirrored, period[node.name]), node.dtype)
    if node.name == "wrap":
        return select(position < 0, extent - 1 - turned, turned)
    return minimum(turned, period[node.name] - turned - (node.name == "reflect"))


def expand_extreme(node: Op) -> Expr:
    """A float minimum or maximum, for machines whose own does not always pass NaN on.

    The comparison is the one that x86 does in a single instruction, and the test for NaN folds
    away when the other operand is a constant.
    """
    second, first = node.args
    plain = select(first < second if node.name == "min" else second < first, first, second)
    return select(is_nan(first), first, plain)
