"""Peepholes that narrow wide numbers by instructions which clamp as they go."""

from __future__ import annotations

from foveal.backends.cpu.isel.instructions import CpuInstructions
from foveal.backends.llvm.instructions import suffix_of, type_of, typed
from foveal.core.dtypes import INT16, INT32, DType
from foveal.ir.arithmetic import cast, const, minimum, round_half_even, select
from foveal.ir.expr import Cast, Expr, Op
from foveal.ir.operations import INTEGER, Operation, declare
from foveal.ir.traverse import is_op, rewrite

FEWEST_LANES_TO_PACK = 4

SATURATING = {
    name: declare(Operation(f"{name}.sat", (INTEGER, INTEGER), INTEGER)) for name in ("add", "sub")
}
"""The sum and the difference that clamp to their type, by the names of those that wrap."""


@CpuInstructions.renders(*SATURATING.values())
def _saturating(out: CpuInstructions, node: Op, operands: list[str]) -> str:
    dtype, lanes = node.dtype, node.lanes
    name = f"{'s' if dtype.is_signed else 'u'}{node.name}.{suffix_of(dtype, lanes)}"
    return out.intrinsic(name, type_of(dtype, lanes), typed(node, operands))


def without_clamp(value: Expr, dtype: DType) -> Expr:
    """The value as it was before it was clamped to the limits of that type."""
    for name, limit in zip(("min", "max"), reversed(dtype.limits), strict=True):
        if is_op(value, name) and value.args[1].bounds == (limit, limit):
            value = value.args[0]
    return value


def with_saturating_sums(root: Expr) -> Expr:
    """Keeps a sum or difference narrow, where it is widened only to be clamped and narrowed."""

    def saturating(node: Expr) -> Expr | None:
        if not isinstance(node, Cast) or not node.dtype.is_integer or node.dtype.size > 2:
            return None
        if not node.dtype.holds(*node.args[0].bounds):
            return None
        value = without_clamp(node.args[0], node.dtype)
        operands = tuple(arg.args[0] for arg in value.args if isinstance(arg, Cast))
        is_exact = value.dtype.is_integer and value.bounds != value.dtype.limits
        if not is_exact or [operand.dtype for operand in operands] != [node.dtype] * 2:
            return None
        if not isinstance(value, Op) or value.name not in SATURATING:
            return None
        return Op(SATURATING[value.name], operands, node.dtype)

    return rewrite(root, saturating)


def with_saturating_packs(root: Expr) -> Expr:
    """Clamps what is known to fit before narrowing it: x86 does that in fewer instructions."""

    def packed(node: Expr) -> Expr | None:
        if not isinstance(node, Cast) or node.lanes < FEWEST_LANES_TO_PACK:
            return None
        (value,) = node.args
        narrows = value.dtype in (INT16, INT32) and node.dtype.bits < value.dtype.bits
        if is_op(value, "shr") and is_op(value.args[0], "mul"):
            return None  # The upper half of a product is one instruction as it stands.
        if not (narrows and node.dtype.is_integer) or is_op(value, "min") or is_op(value, "max"):
            return None
        if not node.dtype.holds(*value.bounds):
            if (rounded := _held_loosely(value, node.dtype)) is None:
                return None
            value = rounded
        for name, limit in zip(("max", "min"), node.dtype.limits, strict=True):
            value = Op(name, (value, const(limit, value.dtype)), value.dtype)
        return Cast(value, node.dtype)

    return rewrite(root, packed)


def _held_loosely(whole: Expr, dtype: DType) -> Expr | None:
    """A rounded float that was clamped to the type, but now clamped one lower; else `None`.

    LLVM takes two instructions to clamp at zero, and one anywhere else.
    """
    if not (isinstance(whole, Cast) and is_op(whole.args[0], "round")):
        return None
    (bounded,), (low, high) = whole.args[0].args, dtype.limits
    if not (is_op(bounded, "min") and is_op(bounded.args[0], "select")):
        return None
    real = bounded.args[0].args[1]

    def held(least: float) -> Expr:
        return minimum(select(real > least, real, least), high)

    return cast(round_half_even(held(low - 1)), whole.dtype) if held(low) is bounded else None
