"""Scaled dot-product attention, decomposed into two products and a softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from foveal.core.dtypes import BOOL
from foveal.ir import intrinsics
from foveal.ir.arithmetic import cast, const, maximum, select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import flag, number, require, require_plain
from foveal.ops.definition import operator
from foveal.ops.indexing import broadcast_position, broadcast_shape, pointwise
from foveal.ops.nn import reduction


@operator
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`softmax(scale * q @ k.T + mask) @ v`, for tensors of ... x heads x length x depth.

    `k` and `v` may have fewer heads, each of which serves a run of those of `q`. A boolean `mask`
    is true where a query sees a key. With `causal`, the queries are the last positions of the keys'
    sequence, and see no later key. A query that sees no key gives zeros. By default, `scale` is one
    over the square root of the depth.
    """
    _require_operands(q, k, v)
    group, depth, is_causal = _group_size(q, k), q.known_extent(-1), flag("causal", causal)
    queries, keys = q.sizes[-2], k.sizes[-2]
    shape = (*q.sizes[:-1], keys)
    if mask is not None:
        _require_mask(mask, shape)
    factor = 1 / math.sqrt(max(depth, 1)) if scale is None else number("scale", scale)

    def shared(stack: Sequence[Expr]) -> list[Expr]:
        """The place in `k` and `v` of the head that serves this one of `q`."""
        return [*stack[:-1], *(head // group for head in stack[-1:])]

    def score(*position: Expr) -> Expr:
        *stack, query, key = position

        def term(i: Expr) -> Expr:
            return codes.real_at(q, [*stack, query, i]) * codes.real_at(k, [*shared(stack), key, i])

        value = reduce("add", [depth], term) * factor
        if mask is not None:
            value = _masked(value, mask[broadcast_position(mask.shape, position)])
        return select(key <= query + (keys - queries), value, -math.inf) if is_causal else value

    weights = _softmax_or_zeros(stage(shape, score))

    def element(*position: Expr) -> Expr:
        *stack, query, column = position

        def term(key: Expr) -> Expr:
            return weights[(*stack, query, key)] * codes.real_at(v, [*shared(stack), key, column])

        return cast(reduce("add", [keys], term), q.dtype)

    return stage((*q.shape[:-1], v.shape[-1]), element)


def _require_operands(q: Tensor, k: Tensor, v: Tensor) -> None:
    require(
        q.dtype.is_float and q.dtype is k.dtype is v.dtype,
        f"q, k and v must hold floats of one type, not {q.dtype}, {k.dtype} and {v.dtype}",
    )
    require(
        q.rank == k.rank == v.rank >= 2,
        f"q, k and v must have one rank, of 2 or more, not {q.rank}, {k.rank} and {v.rank}",
    )
    require(
        q.shape[:-3] == k.shape[:-3] and q.shape[-1] == k.shape[-1],
        f"q of {q.shape} and k of {k.shape} may differ only in heads and length",
    )
    require(
        k.shape[:-1] == v.shape[:-1], f"k of {k.shape} and v of {v.shape} may differ only in depth"
    )


def _group_size(q: Tensor, k: Tensor) -> int:
    """How many heads of `q` share each head of `k`."""
    if q.rank == 2 or q.shape[-3] == k.shape[-3]:
        return 1
    heads, shared = q.known_extent(-3), k.known_extent(-3)
    require(
        0 < shared < heads and heads % shared == 0,
        f"the {heads} heads of q must be a multiple of the {shared} of k",
    )
    return heads // shared


def _require_mask(mask: Tensor, shape: tuple[int, ...]) -> None:
    require_plain("mask", mask)
    require(
        mask.dtype is BOOL or mask.dtype.is_float,
        f"mask must hold booleans or floats, not {mask.dtype}",
    )
    require(
        broadcast_shape(shape, mask.sizes) == shape,
        f"mask of {mask.shape} does not stretch to the scores' {shape}",
    )


def _masked(score: Expr, entry: Expr) -> Expr:
    """The score plus a mask's float, or minus infinity where its boolean is false."""
    if entry.dtype is BOOL:
        return select(entry, score, -math.inf)
    return score + cast(entry, score.dtype)


def _softmax_or_zeros(scores: Tensor) -> Tensor:
    """The softmax of each row, or zeros for one that is all minus infinity."""
    lowest = const(np.finfo(scores.dtype.numpy).min, scores.dtype)
    peaks = stage(
        (*scores.shape[:-1], 1),
        lambda *at: reduce("max", scores.shape[-1:], lambda key: scores[(*at[:-1], key)], lowest),
    )
    powers = pointwise(lambda score, peak: intrinsics.exp(score - peak), scores, peaks)
    totals = reduction.sum(powers, -1, keepdims=True)
    # The peak's power is 1, so a total is less only where the query sees no key.
    return pointwise(lambda power, total: power / maximum(total, 1), powers, totals)
