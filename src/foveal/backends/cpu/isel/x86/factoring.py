"""Weighs the three channels of a pixel in two instructions, where the weights have fitting factors.

One multiplies bytes by bytes and adds them in pairs, and the other does that to those sums. With
the middle channel in both pairs, they give `p * (a * x + b * y) + q * (c * y + d * z)`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from foveal.backends.cpu.isel.widening import as_shuffled_bytes, side_by_side
from foveal.backends.cpu.isel.x86.instructions import MULTIPLY_BYTE_PAIRS
from foveal.core.dtypes import INT8, INT16, INT32, UINT8
from foveal.ir.arithmetic import const, splat
from foveal.ir.expr import Cast, Const, Expr, Op, Shuffle
from foveal.ir.intrinsics import DOT_S16_S16, DOT_U8_S8
from foveal.ir.traverse import is_op, rewrite

FEWEST_LANES = 8


def with_factored_weights(root: Expr) -> Expr:
    """Does a weighted sum of three interleaved channels by `pmaddubsw` and `pmaddwd`."""

    def factored(node: Expr) -> Expr | None:
        if not (node.dtype is INT32 and is_op(node, "add") and is_op(node.args[0], "add")):
            return None
        terms = list(filter(None, map(_weighted_channel, (*node.args[0].args, node.args[1]))))
        if len(terms) < 3 or len({channel.args for channel, _ in terms}) > 1:
            return None
        (x, y, z), weights = zip(*terms, strict=True)
        if node.lanes < FEWEST_LANES or not (found := factors_of(*weights)):
            return None
        inner = DOT_U8_S8.word([const(each, INT8) for each in found[:4]])
        outer = DOT_S16_S16.word([const(each, INT16) for each in found[4:]])
        sums = Op(MULTIPLY_BYTE_PAIRS, (side_by_side([x, y, y, z], INT32), inner), INT32)
        return splat(DOT_S16_S16(sums, outer), node.lanes)

    return rewrite(root, factored)


def _weighted_channel(term: Expr) -> tuple[Shuffle, int] | None:
    if not is_op(term, "mul"):
        return None
    sample, weight = term.args
    channel = as_shuffled_bytes(sample.args[0]) if isinstance(sample, Cast) else None
    if channel is None or not isinstance(weight, Const):
        return None
    return channel, int(weight.value)


@functools.lru_cache
def factors_of(first: int, middle: int, last: int) -> tuple[int, ...] | None:
    """The `a, b, c, d, p, q` for three weights, such that neither pair of products can saturate."""
    for (a, p), (d, q) in itertools.product(_splits(first), _splits(last)):
        for b in range(-128, 128):
            c, rest = divmod(middle - b * p, q)
            if not rest and _is_exact(a, b) and _is_exact(c, d):
                return a, b, c, d, p, q
    return None


def _splits(weight: int) -> Iterator[tuple[int, int]]:
    pairs = ((small, weight // small) for small in range(1, 128) if weight and not weight % small)
    return ((small, large) for small, large in pairs if INT16.holds(large, large))


def _is_exact(*pair: int) -> bool:
    """Whether two weights fit in bytes, and their products with any bytes sum within 16 bits."""
    low, high = (UINT8.limits[1] * sum(bound(each, 0) for each in pair) for bound in (min, max))
    return INT8.holds(min(pair), max(pair)) and INT16.holds(low, high)
