"""Constructors of expressions. Each checks types and simplifies, without changing any result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from foveal.core.dtypes import BOOL, INDEX, DType
from foveal.core.symbols import SymbolicInteger
from foveal.ir import index
from foveal.ir.expr import Cast, Const, Expr, Extent, Op, Operand, Shuffle
from foveal.ir.operations import COMPARISONS, OPERATIONS

_AFFINE = frozenset({"add", "sub", "mul"})

# The right operands that leave the left one as it is. A float's is text, to tell 0.0 from -0.0.
_FLOAT_IDENTITIES = {"mul": "1.0", "div": "1.0", "sub": "0.0", "min": "inf", "max": "-inf"}
_INTEGER_IDENTITIES = {"add": 0, "mul": 1, "div": 1, "or": 0, "xor": 0, "shl": 0, "shr": 0}


def const(value: Any, dtype: DType) -> Const:
    """The constant `value`, rounded or wrapped to `dtype`."""
    if dtype is BOOL:
        return Const(int(bool(value)), BOOL)
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Const(float(dtype.numpy.type(value)), dtype)
    lowest = int(dtype.limits[0])
    return Const((int(value) - lowest) % (1 << dtype.bits) + lowest, dtype)


def _unify(operands: tuple[Operand, ...]) -> tuple[Expr, ...]:
    """The operands as expressions of one type, which is `INDEX` if all are plain numbers."""
    first = operands[0]
    if isinstance(first, Expr):
        for operand in operands:
            if not isinstance(operand, Expr) or operand.dtype is not first.dtype:
                break
        else:
            return operands  # type: ignore[return-value]
    dtype, args = INDEX, []
    for operand in operands:
        if isinstance(operand, Expr):
            dtype = operand.dtype
            break
    for operand in operands:
        if isinstance(operand, SymbolicInteger):
            operand = cast(operand, dtype)
        elif not isinstance(operand, Expr):
            if not dtype.is_float and operand != int(operand):
                raise TypeError(f"{operand} cannot be combined with {dtype}; cast first")
            operand = const(operand, dtype)
        elif operand.dtype is not dtype:
            raise TypeError(f"{dtype} cannot be combined with {operand.dtype}; cast first")
        args.append(operand)
    return tuple(args)


def op(name: str, *operands: Operand) -> Expr:
    """The operation `name` applied to operands of one type, as in `op("min", x, 6)`."""
    if name in _AFFINE and type(number := operands[1]) is int:
        term = operands[0]
        if isinstance(term, Expr) and term.dtype is INDEX:  # Most operations of all are these.
            if name == "mul":
                return index.weighted_sum([(term, number)])
            return index.weighted_sum([(term, 1)], number if name == "add" else -number)
    args = _unify(operands)
    dtype = args[0].dtype
    if dtype is INDEX:
        if name in ("add", "sub"):
            return index.weighted_sum([(args[0], 1), (args[1], 1 if name == "add" else -1)])
        if name == "mul":
            return index.product(*args)
        if name in ("div", "rem") and _is_run_time_division(*args):
            return index.divided_at_run_time(*args)[name == "rem"]
    operation = OPERATIONS[name]
    if operation.is_border and index.is_within(*args):
        return args[0]
    result = operation.result if type(operation.result) is DType else dtype
    numpy = operation.numpy
    if numpy and isinstance(args[0], Const) and all(isinstance(arg, Const) for arg in args):
        constants = [arg.value for arg in args if isinstance(arg, Const)]
        with np.errstate(all="ignore"):
            return const(numpy(*np.array(constants, dtype.numpy)), result)
    if operation.is_commutative and isinstance(args[0], Const):
        args = args[::-1]
    if len(args) == 2:
        simpler = (_simplify_float if dtype.is_float else _simplify_integer)(name, *args)
        if simpler is not None:
            return simpler
    node = Op(name, args, result)
    return Const(node.bounds[0], result) if node.bounds[0] == node.bounds[1] else node


def _is_run_time_division(dividend: Expr, divisor: Expr) -> bool:
    return not isinstance(divisor, Const) and min(dividend.bounds[0], divisor.bounds[0]) >= 0


def _simplify_float(name: str, left: Expr, right: Expr) -> Expr | None:
    if name == "pow" and isinstance(right, Const) and right.value in (0.5, 2):
        return left * left if right.value == 2 else op("sqrt", left)  # As NumPy computes them.
    is_identity = isinstance(right, Const) and right.spelling == _FLOAT_IDENTITIES.get(name)
    return left if is_identity else None


def _simplify_integer(name: str, left: Expr, right: Expr) -> Expr | None:
    if name in COMPARISONS or name in ("min", "max"):
        return _decide_by_range(name, left, right)
    if not isinstance(right, Const):
        return None
    value, all_ones = right.value, -1 if right.dtype.is_signed else right.dtype.limits[1]
    if name == "sub":
        return op("add", left, -value)
    if name == "add" and isinstance(left, Op) and left.name == "add":
        inner, addend = left.args
        if isinstance(addend, Const):
            return op("add", inner, addend.value + value)
    if (name, value) in (("or", all_ones), ("and", 0), ("mul", 0)):
        return right
    identity = all_ones if name == "and" else _INTEGER_IDENTITIES.get(name)
    return left if value == identity else None


def _decide_by_range(name: str, left: Expr, right: Expr) -> Expr | None:
    """The outcome of a comparison, minimum or maximum, if the operands' ranges decide it."""
    if left.dtype is INDEX and not (isinstance(left, Const) or isinstance(right, Const)):
        low, high = index.weighted_sum([(left, 1), (right, -1)]).bounds
    else:
        low, high = left.bounds[0] - right.bounds[1], left.bounds[1] - right.bounds[0]
    if name in ("min", "max"):
        if high <= 0 or low >= 0:
            return left if (high <= 0) == (name == "min") else right
        return None
    apart, same = high < 0 or low > 0, low == high == 0
    always, never = {
        "lt": (high < 0, low >= 0),
        "le": (high <= 0, low > 0),
        "eq": (same, apart),
        "ne": (apart, same),
    }[name]
    return const(always, BOOL) if always or never else None


def select(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    """`chosen if condition else otherwise`. Both are evaluated, so both must be safe."""
    chosen, otherwise = _unify((chosen, otherwise))
    if condition.dtype is not BOOL:
        raise TypeError(f"a condition must be bool, not {condition.dtype}")
    if isinstance(condition, Const):
        return chosen if condition.value else otherwise
    if chosen is otherwise:
        return chosen
    return Op("select", (condition, chosen, otherwise), chosen.dtype)


def cast(value: Operand, dtype: DType) -> Expr:
    """The value converted to `dtype`, as by a `Cast`. A bool is a test against zero."""
    if isinstance(value, SymbolicInteger):
        value = index.as_index(value)
    elif not isinstance(value, Expr):
        return const(value, dtype)
    if value.dtype is dtype:
        return value
    if dtype is BOOL:
        return op("ne", value, 0)
    if value.bounds[0] == value.bounds[1]:
        return const(value.bounds[0], dtype)
    if isinstance(value, Const) and (dtype.is_float or np.isfinite(value.value)):
        return const(value.value, dtype)
    if isinstance(value, Cast) and value.dtype.is_integer and dtype.is_integer:
        source = value.args[0]
        lossless = value.dtype.holds(*source.bounds)
        if not source.dtype.is_float and (lossless or dtype.bits <= value.dtype.bits):
            return cast(source, dtype)
    return Cast(value, dtype)


def bitcast(value: Expr, dtype: DType) -> Expr:
    """The same bits, read as another type of the same width."""
    if isinstance(value, Const):
        return const(np.array(value.value, value.dtype.numpy).view(dtype.numpy), dtype)
    return Op("bitcast", (value,), dtype)


def negate(value: Expr) -> Expr:
    return op("neg", value) if value.dtype.is_float else op("sub", 0, value)


def floor_divide(dividend: Operand, divisor: Operand) -> Expr:
    """Integer division that rounds down. The divisor must not be zero."""
    dividend, divisor = _unify((dividend, divisor))
    if constant := _simple_divisor(dividend, divisor):
        return index.quotient(dividend, constant)
    truncated = op("div", dividend, divisor)
    return select(_was_rounded_up(dividend, divisor), truncated - 1, truncated)


def modulo(dividend: Operand, divisor: Operand) -> Expr:
    """The remainder with the divisor's sign. An integer divisor must not be zero."""
    dividend, divisor = _unify((dividend, divisor))
    if constant := _simple_divisor(dividend, divisor):
        return index.remainder(dividend, constant)
    left_over = op("rem", dividend, divisor)
    return select(_was_rounded_up(dividend, divisor), left_over + divisor, left_over)


def _simple_divisor(dividend: Expr, divisor: Expr) -> int | None:
    """The divisor as a number, if `index.quotient` and `index.remainder` can take the division.

    They first shift the dividend up to zero, which must not overflow 32 bits.
    """
    if dividend.dtype is not INDEX or not isinstance(divisor, Const) or divisor.value <= 0:
        return None
    constant = int(divisor.value)
    terms, _ = index.split(dividend)
    rest = index.weighted_sum((term, w) for term, w in terms.items() if w % constant)
    return constant if rest.bounds[0] > -(2**24) else None


def _was_rounded_up(dividend: Expr, divisor: Expr) -> Expr:
    """Whether division towards zero gives more than division that rounds down."""
    return not_equal(op("rem", dividend, divisor), 0) & ((dividend < 0) ^ (divisor < 0))


def equal(left: Operand, right: Operand) -> Expr:
    return op("eq", left, right)


def not_equal(left: Operand, right: Operand) -> Expr:
    return op("ne", left, right)


def is_nan(value: Expr) -> Expr:
    return op("ne", value, value)


def minimum(left: Operand, right: Operand) -> Expr:
    """The lesser operand, or NaN if either is NaN."""
    return op("min", left, right)


def maximum(left: Operand, right: Operand) -> Expr:
    """The greater operand, or NaN if either is NaN."""
    return op("max", left, right)


def clamp(value: Operand, low: Operand, high: Operand) -> Expr:
    return minimum(maximum(value, low), high)


def round_half_even(value: Expr) -> Expr:
    return op("round", value)


def multiply_add(left: Operand, right: Operand, addend: Operand) -> Expr:
    """`left * right + addend`, fused where the machine can: only for results with a tolerance."""
    return op("fma", left, right, addend)


def add_with_error(total: Expr, term: Expr) -> tuple[Expr, Expr]:
    """The sum of two floats, and what its rounding lost: exactly, if `total` is the larger."""
    rounded = total + term
    lost = total - rounded + term
    # An infinite sum has lost nothing, though the subtraction says NaN.
    return rounded, select(abs(lost) < math.inf, lost, 0)


def within(border: str, position: Extent, extent: Extent) -> Expr:
    """`position`, brought into [0, extent) by one of the `borders`."""
    return op(border, position, extent)


def shuffle(sources: tuple[Expr, ...], picks: tuple[int, ...]) -> Expr:
    """The vector of the lanes numbered `picks`, from `sources` laid end to end."""
    if len(sources) == 1 and picks == tuple(range(sources[0].lanes)):
        return sources[0]
    parts = [source for source in sources if isinstance(source, Shuffle)]
    if len(parts) == len(sources) and len({part.args for part in parts}) == 1:
        # Such as channels that were taken apart, and are put together again.
        inner = [pick for part in parts for pick in part.picks]
        if all(source.lanes > 1 for source in parts[0].args) and len(set(parts)) > 2:
            return shuffle(parts[0].args, tuple(inner[pick] for pick in picks))
    return Shuffle(sources, picks)


def splat(value: Expr, lanes: int) -> Expr:
    """A scalar broadcast to this many lanes. A vector that has them is returned as it is."""
    assert value.lanes in (1, lanes)
    return value if value.lanes == lanes else Shuffle((value,), (0,) * lanes)


def split_lanes(vector: Expr, lanes: int) -> list[Expr]:
    """The vector in consecutive parts of so many lanes."""
    starts = range(0, vector.lanes, lanes)
    return [shuffle((vector,), tuple(range(start, start + lanes))) for start in starts]


def join_lanes(parts: Sequence[Expr]) -> Expr:
    """Vectors of one width, laid end to end."""
    return shuffle(tuple(parts), tuple(range(len(parts) * parts[0].lanes)))


def fold_lanes(kind: str, vector: Expr) -> Expr:
    """The horizontal reduction of a vector by `kind`. Its lanes must number a power of two."""
    while vector.lanes > 1:
        vector = op(kind, *split_lanes(vector, vector.lanes // 2))
    return vector
