"""Peepholes that widen narrow integers as part of a multiplication or a shuffle."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.isel.instructions import dot_products_of
from foveal.backends.cpu.target import Target
from foveal.core.dtypes import INT16, INT32, UINT8, DType
from foveal.ir.arithmetic import cast, const, splat
from foveal.ir.expr import Cast, Const, Expr, Packed, Shuffle
from foveal.ir.intrinsics import DOT_S16_S16
from foveal.ir.traverse import is_op, rewrite

FEWEST_LANES = 4


def with_paired_products(root: Expr, target: Target) -> Expr:
    """Does `a * b + c * d` on 16-bit operands by the one instruction that widens as it goes."""

    def paired(node: Expr) -> Expr | None:
        if not is_op(node, "add") or node.dtype is not INT32 or node.lanes < FEWEST_LANES:
            return None
        earlier, last = node.args
        rest, previous = earlier.args if is_op(earlier, "add") else (const(0, INT32), earlier)
        first, second = _short_factors(previous), _short_factors(last)
        if not first or not second:
            return None
        left, right = (_words(a, b, node.lanes, target) for a, b in zip(first, second, strict=True))
        return splat(DOT_S16_S16(left, right, rest), node.lanes)

    return rewrite(root, paired) if DOT_S16_S16 in dot_products_of(target) else root


def with_widening_shuffles(root: Expr) -> Expr:
    """Widens shuffled bytes, such as one channel of RGB, within the shuffle that picks them."""

    def widened(node: Expr) -> Expr | None:
        is_widening = isinstance(node, Cast) and node.dtype.is_integer and node.dtype.size in (2, 4)
        if is_widening and (picked := as_shuffled_bytes(node.args[0])) is not None:
            return side_by_side([picked], node.dtype)
        return None

    return rewrite(root, widened)


def _short_factors(node: Expr) -> list[Expr] | None:
    """The factors of a product as they were before being widened, if int16 holds both."""
    if not is_op(node, "mul"):
        return None
    factors = [arg.args[0] if isinstance(arg, Cast) else arg for arg in node.args]
    are_short = all(
        (isinstance(each, Const) or each.dtype.size <= 2) and INT16.holds(*each.bounds)
        for each in factors
    )
    return factors if are_short else None


def _words(low: Expr, high: Expr, lanes: int, target: Target) -> Expr:
    """Words of 32 bits that each hold a lane of `low` and of `high`, as 16-bit integers."""
    if low.lanes == high.lanes == 1:
        return DOT_S16_S16.word([cast(low, INT16), cast(high, INT16)])
    first, second = as_shuffled_bytes(low), as_shuffled_bytes(high)
    if (
        target.has_permutes
        and first is not None
        and second is not None
        and first.args == second.args
    ):
        return side_by_side([first, second], INT32)
    halves = tuple(splat(cast(each, INT16), lanes) for each in (low, high))
    return Packed(
        Shuffle(halves, tuple(n // 2 + n % 2 * lanes for n in range(2 * lanes))), 2, INT32
    )


def as_shuffled_bytes(node: Expr) -> Shuffle | None:
    """The node, if it is a shuffle of vectors of unsigned bytes."""
    is_bytes = node.dtype is UINT8 and node.lanes >= FEWEST_LANES
    return node if isinstance(node, Shuffle) and is_bytes and node.args[0].lanes > 1 else None


def side_by_side(shuffles: Sequence[Shuffle], dtype: DType) -> Expr:
    """Lanes of `dtype` that hold one byte of each shuffle, evenly spaced, and zeros between."""
    sources = shuffles[0].args
    zeros, zero = splat(const(0, UINT8), sources[0].lanes), len(sources) * sources[0].lanes
    gap = (zero,) * (dtype.size // len(shuffles) - 1)
    lanes = zip(*(each.picks for each in shuffles), strict=True)
    picks = tuple(pick for lane in lanes for byte in lane for pick in (byte, *gap))
    return Packed(Shuffle((*sources, zeros), picks), dtype.size, dtype)
