"""Arithmetic, comparisons and logic, element by element, with NumPy's broadcasting and types."""

from __future__ import annotations

from collections.abc import Callable

from foveal.core.dtypes import BOOL, FLOAT32, FLOAT64, INT8, UINT64, DType, computing_type, promote
from foveal.ir import arithmetic
from foveal.ir.arithmetic import cast, const, is_nan, op, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor
from foveal.ops import codes
from foveal.ops.arguments import require, require_plain
from foveal.ops.definition import pointwise_operator
from foveal.ops.indexing import pointwise
from foveal.ops.roles import Condition

Binary = Callable[[Expr, Expr], Expr]


def _plain(function: Binary, a: Tensor, b: Tensor, dtype: DType | None = None) -> Tensor:
    """`function` of two plain tensors, in `dtype` or else their common type."""
    require_plain("a", a)
    require_plain("b", b)
    result = dtype or promote(a.dtype, b.dtype)
    working = computing_type(result)
    return pointwise(lambda x, y: cast(function(cast(x, working), cast(y, working)), result), a, b)


def _arithmetic(
    function: Binary,
    a: Tensor,
    b: Tensor,
    scale: float | None,
    zero_point: int | None,
    dtype: DType | None = None,
) -> Tensor:
    """`function` of two tensors. Codes are dequantized to float32, and the result quantized."""
    if not a.quantization and not b.quantization:
        codes.require_no_scale(scale, zero_point)
        return _plain(function, a, b, dtype)
    code_type = (a if a.quantization else b).dtype
    result = codes.result_quantization(scale, zero_point, code_type)
    quantum, offset = result.scales[0], result.zero_points[0]

    def element(x: Expr, y: Expr) -> Expr:
        code = function(cast(x, FLOAT32), cast(y, FLOAT32)) / quantum + offset
        return codes.round_to_code(select(is_nan(code), offset, code), 0, code_type)

    return pointwise(element, codes.real(a), codes.real(b), quantization=result)


@pointwise_operator
def add(
    a: Tensor, b: Tensor, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """`a + b`. Plain integers wrap; codes saturate."""
    return _arithmetic(lambda x, y: x + y, a, b, scale, zero_point)


@pointwise_operator
def subtract(
    a: Tensor, b: Tensor, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """`a - b`. Plain integers wrap; codes saturate."""
    require(not (a.dtype is b.dtype is BOOL), "booleans cannot be subtracted; use ^")
    return _arithmetic(lambda x, y: x - y, a, b, scale, zero_point)


@pointwise_operator
def multiply(
    a: Tensor, b: Tensor, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """`a * b`. Plain integers wrap; codes saturate."""
    return _arithmetic(lambda x, y: x * y, a, b, scale, zero_point)


@pointwise_operator
def divide(
    a: Tensor, b: Tensor, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """`a / b`. Plain integers give float32. For codes, x/0 saturates and 0/0 is the zero point."""
    common = promote(a.dtype, b.dtype)
    quotient = common if common.is_float else FLOAT32
    return _arithmetic(lambda x, y: x / y, a, b, scale, zero_point, quotient)


@pointwise_operator
def maximum(
    a: Tensor, b: Tensor, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """The larger of each pair; NaN if either is."""
    return _arithmetic(arithmetic.maximum, a, b, scale, zero_point)


@pointwise_operator
def minimum(
    a: Tensor, b: Tensor, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """The smaller of each pair; NaN if either is."""
    return _arithmetic(arithmetic.minimum, a, b, scale, zero_point)


@pointwise_operator
def squared_difference(
    a: Tensor, b: Tensor, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """`(a - b) ** 2`. Plain integers wrap; codes saturate."""
    return _arithmetic(lambda x, y: (x - y) * (x - y), a, b, scale, zero_point)


@pointwise_operator
def prelu(
    a: Tensor, b: Tensor, *, scale: float | None = None, zero_point: int | None = None
) -> Tensor:
    """`a` where it is positive, else `b * a`."""
    return _arithmetic(lambda x, slope: select(x > 0, x, slope * x), a, b, scale, zero_point)


def _number_type(a: Tensor, b: Tensor) -> DType:
    """The operands' common type, but int8 for booleans, as NumPy's divisions and shifts have it."""
    common = promote(a.dtype, b.dtype)
    return INT8 if common is BOOL else common


def _would_trap(divisor: Expr) -> Expr:
    """Whether the divisor is 0 or -1, which can stop a processor. NumPy gives those values."""
    is_zero = arithmetic.equal(divisor, 0)
    return is_zero | arithmetic.equal(divisor, -1) if divisor.dtype.is_signed else is_zero


@pointwise_operator
def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """`a // b`. An integer divided by zero is zero."""

    def element(x: Expr, y: Expr) -> Expr:
        if x.dtype.is_float:
            whole = arithmetic.round_half_even((x - op("rem", x, y)) / y)
            rounded_up = arithmetic.not_equal(op("rem", x, y), x % y) & ~is_nan(whole)
            return select(arithmetic.equal(y, 0), x / y, select(rounded_up, whole - 1, whole))
        return select(_would_trap(y), x * y, x // select(_would_trap(y), 1, y))

    return _plain(element, a, b, _number_type(a, b))


@pointwise_operator
def remainder(a: Tensor, b: Tensor) -> Tensor:
    """`a % b`, with the sign of `b`. An integer modulo zero is zero."""

    def element(x: Expr, y: Expr) -> Expr:
        return x % (y if x.dtype.is_float else select(_would_trap(y), 1, y))

    return _plain(element, a, b, _number_type(a, b))


@pointwise_operator
def fmod(a: Tensor, b: Tensor) -> Tensor:
    """The remainder with the sign of `a`, as in C. An integer modulo zero is zero."""

    def element(x: Expr, y: Expr) -> Expr:
        return op("rem", x, y if x.dtype.is_float else select(_would_trap(y), 1, y))

    return _plain(element, a, b, _number_type(a, b))


@pointwise_operator
def power(a: Tensor, b: Tensor) -> Tensor:
    """`a ** b`. An integer to a negative power is rounded towards zero."""

    def element(base: Expr, exponent: Expr) -> Expr:
        if base.dtype.is_float:
            return op("pow", base, exponent)
        result, square = cast(1, base.dtype), base
        signed = exponent.bounds[0] < 0
        for bit in range(base.dtype.bits if signed else int(exponent.bounds[1]).bit_length()):
            result = select(cast((exponent >> bit) & 1, BOOL), result * square, result)
            square = square * square
        return select((exponent < 0) & arithmetic.not_equal(abs(base), 1), 0, result)

    return _plain(element, a, b, _number_type(a, b))


def _compare(name: str, a: Tensor, b: Tensor) -> Tensor:
    require_plain("a", a)
    require_plain("b", b)
    common = promote(a.dtype, b.dtype)

    def element(x: Expr, y: Expr) -> Expr:
        if not common.is_float:
            return op(name, cast(x, common), cast(y, common))
        if not x.dtype.is_float and not y.dtype.is_float:
            # uint64 against a signed type: no integer holds both, so a negative side decides.
            by_sign = op(name, cast(y < 0, INT8), cast(x < 0, INT8))
            return select((x < 0) | (y < 0), by_sign, op(name, cast(x, UINT64), cast(y, UINT64)))
        working = FLOAT64 if common is FLOAT64 else FLOAT32
        return op(name, cast(x, working), cast(y, working))

    return pointwise(element, a, b)


@pointwise_operator
def less(a: Tensor, b: Tensor) -> Tensor:
    """`a < b`."""
    return _compare("lt", a, b)


@pointwise_operator
def less_equal(a: Tensor, b: Tensor) -> Tensor:
    """`a <= b`."""
    return _compare("le", a, b)


@pointwise_operator
def equal(a: Tensor, b: Tensor) -> Tensor:
    """`a == b`."""
    return _compare("eq", a, b)


@pointwise_operator
def not_equal(a: Tensor, b: Tensor) -> Tensor:
    """`a != b`."""
    return _compare("ne", a, b)


def _bitwise(function: Binary, a: Tensor, b: Tensor, dtype: DType | None = None) -> Tensor:
    require(
        not promote(a.dtype, b.dtype).is_float,
        f"a and b must have a common integer type, which {a.dtype} and {b.dtype} lack",
    )
    return _plain(function, a, b, dtype)


@pointwise_operator
def bitwise_and(a: Tensor, b: Tensor) -> Tensor:
    """`a & b`."""
    return _bitwise(lambda x, y: x & y, a, b)


@pointwise_operator
def bitwise_or(a: Tensor, b: Tensor) -> Tensor:
    """`a | b`."""
    return _bitwise(lambda x, y: x | y, a, b)


@pointwise_operator
def bitwise_xor(a: Tensor, b: Tensor) -> Tensor:
    """`a ^ b`."""
    return _bitwise(lambda x, y: x ^ y, a, b)


@pointwise_operator
def bitwise_not(x: Tensor) -> Tensor:
    """`~x`."""
    require_plain("x", x)
    require(not x.dtype.is_float, f"x must hold integers or booleans, not {x.dtype}")
    return pointwise(lambda value: ~value, x)


def _shift(name: str, value: Expr, count: Expr) -> Expr:
    """`value` shifted by `count`. A count outside the type's width shifts every bit out."""
    widest = value.dtype.bits - 1
    emptied = value >> widest if name == "shr" and value.dtype.is_signed else const(0, value.dtype)
    return select((count >= 0) & (count <= widest), op(name, value, count & widest), emptied)


@pointwise_operator
def left_shift(a: Tensor, b: Tensor) -> Tensor:
    """`a << b`."""
    return _bitwise(lambda x, y: _shift("shl", x, y), a, b, _number_type(a, b))


@pointwise_operator
def right_shift(a: Tensor, b: Tensor) -> Tensor:
    """`a >> b`."""
    return _bitwise(lambda x, y: _shift("shr", x, y), a, b, _number_type(a, b))


@pointwise_operator
def negative(x: Tensor) -> Tensor:
    """`-x`."""
    require_plain("x", x)
    require(x.dtype is not BOOL, "booleans cannot be negated; use ~")
    return pointwise(lambda value: cast(-cast(value, computing_type(x.dtype)), x.dtype), x)


@pointwise_operator
def where(condition: Condition, a: Tensor, b: Tensor) -> Tensor:
    """`a` where `condition` is true, else `b`. Codes must share their type and quantization."""
    require_plain("condition", condition)
    if a.quantization and (a.dtype, a.quantization) == (b.dtype, b.quantization):
        codes.uniform("a", a)
    else:
        require_plain("a", a)
        require_plain("b", b)
    dtype = promote(a.dtype, b.dtype)

    def element(test: Expr, x: Expr, y: Expr) -> Expr:
        return select(cast(test, BOOL), cast(x, dtype), cast(y, dtype))

    return pointwise(element, condition, a, b, quantization=a.quantization)
