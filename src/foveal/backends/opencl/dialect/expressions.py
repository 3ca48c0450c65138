"""Renders in OpenCL C each expression that does not touch memory.

A bool is an `int`: 0 or 1 alone and 0 or -1 in a vector, which is what comparisons give. Where a
device's division or square root is inexact, the kernel corrects it.
"""

from __future__ import annotations

import math

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.operations import MAX_NUMBER, ROUGH_EXP
from foveal.backends.lowering.rewrites.float16 import FROM_HALF, TO_HALF
from foveal.core.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INDEX, INT32, UINT16, DType
from foveal.ir import intrinsics
from foveal.ir.arithmetic import cast, const, is_nan, multiply_add, op, select
from foveal.ir.borders import RARE_REMAINDER
from foveal.ir.expr import Cast, Const, Expr, Op, Packed, Ramp, Shuffle
from foveal.ir.operations import ANY, COMPARISONS, OPERATIONS, Operation, declare

_ROUGH_DIVIDE = declare(Operation("rough_divide", (FLOAT32, FLOAT32), FLOAT32, symbol="/"))
"""The device's own quotient, which may be a few units in the last place out."""

_ROUGH_ROOT = declare(Operation("rough_root", (FLOAT32,), FLOAT32))
"""The device's own square root, which may be as far out."""

_SELECT_BY_CALL = declare(Operation("select_by_call", (BOOL, ANY, ANY), ANY))
"""A `select` that is rendered as a call, for compilers that get `?:` wrong."""

_INTEGER_NAMES = {8: "char", 16: "short", 32: "int", 64: "long"}
_FLOAT_FUNCTIONS = {
    "abs": "fabs", "round": "rint", "rem": "fmod", _ROUGH_ROOT: "sqrt",
    MAX_NUMBER: "fmax", ROUGH_EXP: "native_exp",
    **{name: name for name in ("sqrt", "floor", "fma", "pow", "exp", "log", "tanh")},
}  # fmt: skip
_INTEGER_FUNCTIONS = {name: name for name in ("abs", "min", "max", *intrinsics.DOT_PRODUCTS)}


def type_of(dtype: DType, lanes: int = 1) -> str:
    """The OpenCL C type of a value in registers, where a float16 is a `float`."""
    if dtype in (BOOL, INDEX):
        element = "int"
    elif dtype.is_float:
        element = "double" if dtype is FLOAT64 else "float"
    else:
        element = "u" * (not dtype.is_signed) + _INTEGER_NAMES[dtype.bits]
    return element if lanes == 1 else f"{element}{lanes}"


def component(vector: str, lane: int) -> str:
    return f"{vector}.s{lane:x}"


def packed_words(text: str, vector: Expr, words: int) -> str:
    """A vector of narrow integers as so many words.

    It uses shifts, as a compiler would see through `as_int` and split the vector again.
    """
    bits, width = vector.dtype.bits, vector.lanes // words
    parts = [
        f"(uint)(u{_INTEGER_NAMES[bits]}){component(text, lane)} << {lane % width * bits}"
        for lane in range(vector.lanes)
    ]
    each = (" | ".join(parts[first : first + width]) for first in range(0, vector.lanes, width))
    return f"(int{words})({', '.join(each)})"


def lowered(node: Expr, capabilities: Capabilities) -> Expr | None:
    """An equal expression that OpenCL C can render, or do better, or `None` to keep the node."""
    if isinstance(node, Cast) and node.args[0].dtype is BOOL:
        return select(node.args[0], const(1, node.dtype), 0)
    if isinstance(node, Packed) and node.args[0].dtype is FLOAT16:
        return Packed(_half_bits(node.args[0]), node.count, node.dtype)
    if not isinstance(node, Op):
        return None
    name, dtype = node.name, node.args[-1].dtype
    if OPERATIONS[name].expansion and not _has_built_in(node, capabilities):
        return intrinsics.expand(node)
    if name == "select" and node.lanes == 1 and capabilities.miscompiles_conditionals:
        return Op(_SELECT_BY_CALL, node.args, node.dtype)
    if dtype is BOOL and name not in ("and", "or", "xor", "select", _SELECT_BY_CALL):
        return cast(op(name, *(cast(arg, INT32) for arg in node.args)), BOOL)
    if name in ("min", "max") and dtype.is_float:
        return intrinsics.expand_extreme(node)
    if name in ("div", "rem") and (product := _without_division(node)) is not None:
        return product
    if name == "div" and dtype is FLOAT32 and not capabilities.divides_exactly:
        return _corrected_quotient(*node.args)
    if name == "sqrt" and dtype is FLOAT32 and not capabilities.divides_exactly:
        return _corrected_root(*node.args)
    return None


def _has_built_in(node: Op, capabilities: Capabilities) -> bool:
    """Whether the device has something better than the operation's portable expansion."""
    if node.name in intrinsics.DOT_PRODUCTS:
        return capabilities.has(node.name)
    return node.name in (FROM_HALF, TO_HALF) or node.name in _functions_for(node)


def _functions_for(node: Op) -> dict[str, str]:
    """The built-in functions for operands of the node's type, by the operations that they do."""
    return _FLOAT_FUNCTIONS if node.args[-1].dtype.is_float else _INTEGER_FUNCTIONS


def _without_division(node: Op) -> Expr | None:
    """A quotient or remainder by a constant as a 32-bit multiply and shift, if that is exact.

    A compiler that does not know how small the dividend is needs a wide multiply for this.
    """
    (dividend, divisor), dtype = node.args, node.dtype
    if dtype not in (INDEX, INT32) or not isinstance(divisor, Const) or divisor.value < 1:
        return None
    low, high = dividend.bounds
    by = int(divisor.value)
    for shift in range(31) if low >= 0 and by & (by - 1) else ():
        factor = -(-(2**shift) // by)
        if high * (factor * by - 2**shift) < 2**shift and high * factor < 2**31:
            scaled = Op("mul", (dividend, Const(factor, dtype)), dtype)
            quotient = Op("shr", (scaled, Const(shift, dtype)), dtype)
            if node.name == "div":
                return quotient
            return Op("sub", (dividend, Op("mul", (quotient, divisor), dtype)), dtype)
    return None


def _half_bits(halves: Expr) -> Expr:
    unrounded = halves.args[0] if isinstance(halves, Cast) else halves
    return Op(TO_HALF, (cast(unrounded, FLOAT32),), UINT16)


def _corrected_root(square: Expr) -> Expr:
    """The device's square root, refined by one Newton step."""
    rough = Op(_ROUGH_ROOT, (square,), FLOAT32)
    residual = multiply_add(-rough, rough, square)
    corrected = rough + Op(_ROUGH_DIVIDE, (residual, 2 * rough), FLOAT32)
    return select(is_nan(corrected), rough, corrected)


def _corrected_quotient(dividend: Expr, divisor: Expr) -> Expr:
    """The device's quotient, refined by one step from its exact residual."""
    rough = Op(_ROUGH_DIVIDE, (dividend, divisor), FLOAT32)
    residual = multiply_add(-rough, divisor, dividend)
    corrected = rough + Op(_ROUGH_DIVIDE, (residual, divisor), FLOAT32)
    return select(is_nan(corrected) | ~cast(residual, BOOL), rough, corrected)


def literal(constant: Const) -> str:
    dtype, value = FLOAT32 if constant.dtype is FLOAT16 else constant.dtype, constant.value
    if not dtype.is_float:
        if dtype in (BOOL, INDEX, INT32) and abs(value) < 2**31:
            return str(value) if value >= 0 else f"({value})"
        return (
            f"({type_of(dtype)}){int(value) % 2**64}UL"
            if abs(value) >= 2**31
            else f"({type_of(dtype)}){value}"
        )
    if not math.isfinite(value):
        text = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "(-INFINITY)"
        return text if dtype is FLOAT32 else f"(double){text}"
    text = f"{dtype.numpy.type(value)!s}{'f' * (dtype is FLOAT32)}"
    return f"({text})" if text.startswith("-") else text


def render(node: Expr, operands: list[str]) -> str:
    """The text of a node, given that of its operands."""
    kind = type_of(node.dtype, node.lanes)
    match node:
        case Ramp():
            return f"({kind})({', '.join(map(str, range(node.lanes)))})"
        case Shuffle():
            return _shuffle(node, operands)
        case Packed():
            return f"as_{kind}({operands[0]})"
        case Cast() if node.lanes == 1 and not (node.dtype.is_float or node.args[0].dtype.is_float):
            return _as_integers(kind, 1, operands[0])
        case Cast():
            return f"convert_{kind}({operands[0]})"
    assert isinstance(node, Op)
    return _operation(node, operands)


def _shuffle(node: Shuffle, operands: list[str]) -> str:
    kind, width = type_of(node.dtype, node.lanes), node.args[0].lanes
    picked = [
        operands[pick] if width == 1 else component(operands[pick // width], pick % width)
        for pick in node.picks
    ]
    flips_truth = node.dtype is BOOL and (width == 1) != (node.lanes == 1)
    return (
        f"{'-' * flips_truth}({kind})({', '.join(picked if len(set(picked)) > 1 else picked[:1])})"
    )


def _operation(node: Op, operands: list[str]) -> str:
    name, lanes, dtype = node.name, node.lanes, node.args[-1].dtype
    kind = type_of(node.dtype, lanes)
    if name in ("select", _SELECT_BY_CALL):
        condition, chosen, otherwise = operands
        mask = _INTEGER_NAMES[32 if dtype in (BOOL, INDEX, FLOAT16) else dtype.bits]
        if lanes > 1:
            return f"select({otherwise}, {chosen}, convert_{mask}{lanes}({condition}))"
        if name == _SELECT_BY_CALL:
            return f"select({otherwise}, {chosen}, ({mask}){condition})"
        return f"{condition} ? {chosen} : {otherwise}"
    if name in intrinsics.DOT_PRODUCTS and lanes > 1:
        parts = (", ".join(component(each, lane) for each in operands) for lane in range(lanes))
        return f"({kind})({', '.join(f'{name}({part})' for part in parts)})"
    if name == "bitcast":
        return f"as_{kind}({operands[0]})"
    if name == RARE_REMAINDER:
        return "{0} < {1} ? {0} : {0} % {1}".format(*operands)
    if name == "neg":
        return f"-{operands[0]}"
    functions, symbol = _functions_for(node), OPERATIONS[name].symbol
    if name in functions or symbol is None:
        call = f"{functions[name]}({', '.join(operands)})"
        return f"convert_{kind}({call})" if name == "abs" and not dtype.is_float else call
    if _needs_unsigned(node):
        # C promotes narrow scalars to int, so even unsigned ones could overflow a signed type.
        bits = 32 if dtype is INDEX or (lanes == 1 and dtype.bits < 32) else dtype.bits
        unsigned = f"u{_INTEGER_NAMES[bits]}{lanes if lanes > 1 else ''}"
        left, right = (_as_integers(unsigned, lanes, operand) for operand in operands)
        return _as_integers(kind, lanes, f"{left} {symbol} {right}")
    text = f" {symbol} ".join(operands)
    return f"convert_{kind}({text})" if name in COMPARISONS and lanes > 1 else text


def _as_integers(kind: str, lanes: int, integers: str) -> str:
    """A conversion between integer types that NVIDIA's compiler can fold, unlike `convert_`."""
    return f"({kind})({integers})" if lanes == 1 else f"as_{kind}({integers})"


def _needs_unsigned(node: Op) -> bool:
    """Whether to compute it unsigned: signed overflow is undefined, and signed division slower."""
    if node.name in ("div", "rem") and node.dtype in (INDEX, INT32):
        return all(arg.bounds[0] >= 0 for arg in node.args)
    may_wrap = node.dtype.is_integer and node.bounds == node.dtype.limits
    return may_wrap and node.name in ("add", "sub", "mul", "shl")
