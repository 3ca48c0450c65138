"""Cheaper ways from narrow integers to wide ones."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.instructions import SATURATING
from foveal.backends.cpu.target import Target
from foveal.core.dtypes import INT16, INT32, UINT8, DType
from foveal.ir.arithmetic import cast, const, minimum, round_half_even, select, splat
from foveal.ir.expr import Cast, Const, Expr, Op, Packed, Shuffle
from foveal.ir.intrinsics import DOT_S16_S16
from foveal.ir.traverse import rewrite

FEWEST_LANES = 4


def with_paired_products(root: Expr, target: Target) -> Expr:
    """Does `a * b + c * d` on 16-bit operands by the one instruction that widens as it goes."""

    def paired(node: Expr) -> Expr | None:
        if not _is(node, "add") or node.dtype is not INT32 or node.lanes < FEWEST_LANES:
            return None
        earlier, last = node.args
        rest, previous = earlier.args if _is(earlier, "add") else (const(0, INT32), earlier)
        first, second = _short_factors(previous), _short_factors(last)
        if not first or not second:
            return None
        left, right = (_words(a, b, node.lanes, target) for a, b in zip(first, second, strict=True))
        return splat(DOT_S16_S16(left, right, rest), node.lanes)

    return rewrite(root, paired) if DOT_S16_S16 in target.instructions.dot_products else root


def with_widening_shuffles(root: Expr) -> Expr:
    """Widens shuffled bytes, such as one channel of RGB, within the shuffle that picks them."""

    def widened(node: Expr) -> Expr | None:
        is_widening = isinstance(node, Cast) and node.dtype.is_integer and node.dtype.size in (2, 4)
        if is_widening and (picked := _as_shuffled_bytes(node.args[0])) is not None:
            return _side_by_side([picked], node.dtype)
        return None

    return rewrite(root, widened)


def _is(node: Expr, name: str) -> bool:
    return isinstance(node, Op) and node.name == name


def _short_factors(node: Expr) -> list[Expr] | None:
    """The factors of a product as they were before being widened, if int16 holds both."""
    if not _is(node, "mul"):
        return None
    factors = [arg.args[0] if isinstance(arg, Cast) else arg for arg in node.args]
    are_short = all(
        (isinstance(each, Const) or each.dtype.size <= 2) and INT16.holds(*each.bounds)
        for each in factors
    )
    return factors if are_short else None


def _words(low: Expr, high: Expr, lanes: int, target: Target) -> Expr:
    if low.lanes == high.lanes == 1:
        return DOT_S16_S16.word([cast(low, INT16), cast(high, INT16)])
    first, second = _as_shuffled_bytes(low), _as_shuffled_bytes(high)
    if (
        target.widens_as_it_shuffles
        and first is not None
        and second is not None
        and first.args == second.args
    ):
        return _side_by_side([first, second], INT32)
    halves = tuple(splat(cast(each, INT16), lanes) for each in (low, high))
    return Packed(
        Shuffle(halves, tuple(n // 2 + n % 2 * lanes for n in range(2 * lanes))), 2, INT32
    )


def _as_shuffled_bytes(node: Expr) -> Shuffle | None:
    is_bytes = node.dtype is UINT8 and node.lanes >= FEWEST_LANES
    return node if isinstance(node, Shuffle) and is_bytes and node.args[0].lanes > 1 else None


def _side_by_side(shuffles: Sequence[Shuffle], dtype: DType) -> Expr:
    """Lanes of `dtype` that hold one byte of each shuffle, evenly spaced, and zeros between."""
    sources = shuffles[0].args
    zeros, zero = splat(const(0, UINT8), sources[0].lanes), len(sources) * sources[0].lanes
    gap = (zero,) * (dtype.size // len(shuffles) - 1)
    lanes = zip(*(each.picks for each in shuffles), strict=True)
    picks = tuple(pick for lane in lanes for byte in lane for pick in (byte, *gap))
    return Packed(Shuffle((*sources, zeros), picks), dtype.size, dtype)


def with_saturating_sums(root: Expr) -> Expr:
    """A sum or difference that is widened only to be clamped and narrowed again stays narrow."""

    def saturating(node: Expr) -> Expr | None:
        if not isinstance(node, Cast) or not node.dtype.is_integer or node.dtype.size > 2:
            return None
        (value,), (lowest, highest) = node.args, node.dtype.limits
        if not node.dtype.holds(*value.bounds):
            return None
        for name, limit in (("min", highest), ("max", lowest)):
            if _is(value, name) and value.args[1].bounds == (limit, limit):
                value = value.args[0]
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
        if not isinstance(node, Cast) or node.lanes < FEWEST_LANES:
            return None
        (value,) = node.args
        narrows = value.dtype in (INT16, INT32) and node.dtype.bits < value.dtype.bits
        if _is(value, "shr") and _is(value.args[0], "mul"):
            return None  # The upper half of a product is one instruction as it stands.
        if not (narrows and node.dtype.is_integer) or _is(value, "min") or _is(value, "max"):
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
    """If a float was clamped to the type and rounded: the same, but let fall one step below.

    LLVM takes two instructions to clamp at zero, and one anywhere else.
    """
    if not (isinstance(whole, Cast) and _is(whole.args[0], "round")):
        return None
    (bounded,), (low, high) = whole.args[0].args, dtype.limits
    if not (_is(bounded, "min") and _is(bounded.args[0], "select")):
        return None
    real = bounded.args[0].args[1]

    def held(least: float) -> Expr:
        return minimum(select(real > least, real, least), high)

    return cast(round_half_even(held(low - 1)), whole.dtype) if held(low) is bounded else None
