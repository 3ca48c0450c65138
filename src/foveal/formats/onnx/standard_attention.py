"""ONNX's own Attention and RotaryEmbedding.

Their function bodies would repeat grouped heads, and make a tensor of the causal mask.
"""

from __future__ import annotations

import functools
import math
from typing import Any, Literal

from foveal.core.dtypes import BOOL, FLOAT64, INT32
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx.heads import joined_heads, split_heads
from foveal.formats.onnx.messages import ElementType
from foveal.formats.onnx.rotary import rotated
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import require
from foveal.ops.nn import activation, elementwise, matrix, movement, reduction, softmaxes
from foveal.ops.nn.attention import attention

converts = Converters()

_UNBOUNDED = -1


@converts("Attention", since=24)
def standard_attention(
    q: Value,
    k: Value,
    v: Value,
    attn_mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    nonpad_kv_seqlen: Value | None = None,
    *,
    is_causal: Literal[0, 1] = 0,
    kv_num_heads: int = 0,
    left_window_size: int = _UNBOUNDED,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = _UNBOUNDED,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    output_count: int,
) -> list[Value]:
    """The result, the keys and values after those of the past, and one stage of the scores.

    The first query lies just after the past. With `nonpad_kv_seqlen`, the last one lies at the
    last key that is not padding.
    """
    require(q.rank == k.rank == v.rank in (3, 4), "Q, K and V must all have 3 axes, or all 4")
    require(bool(past_key) == bool(past_value), "past_key and past_value go together")
    require(not (past_key and nonpad_kv_seqlen), "nonpad_kv_seqlen cannot go with a past")
    require(min(left_window_size, right_window_size) >= _UNBOUNDED, "a window must be -1 or more")
    is_joined = q.rank == 3
    if is_joined:
        q = split_heads("Q", q, q_num_heads)
        k, v = split_heads("K", k, kv_num_heads), split_heads("V", v, kv_num_heads)
    if past_key and past_value:
        k, v = idioms.concatenate([past_key, k], 2), idioms.concatenate([past_value, v], 2)
    queries, keys, first = q.shape[2], k.shape[2], past_key.shape[2] if past_key else 0
    is_wide = softmax_precision == ElementType.DOUBLE and q.dtype is not FLOAT64
    is_composite = not (softcap > 0 or is_wide or output_count > 3)
    causal = bool(is_causal and is_composite and not nonpad_kv_seqlen and first + queries == keys)
    ahead = 0 if is_causal and not causal else right_window_size
    conditions = _visibility(queries, keys, first, nonpad_kv_seqlen, left_window_size, ahead)
    mask = _restricted(attn_mask and _over_all_keys(attn_mask, k), conditions)
    if is_composite:
        result, scores = apply(attention, q, k, v, mask, causal, scale), []
    else:
        stages = _score_stages(q, k, mask, scale, softcap, is_wide)
        result, scores = _by_groups(stages[-1], v), [stages[qk_matmul_output_mode]]
    return [joined_heads(result) if is_joined else result, k, v, *scores][:output_count]


@converts("Attention", since=23, until=24)
@functools.wraps(standard_attention)
def attention_that_stretches_its_mask(
    q: Value, k: Value, v: Value, mask: Value | None = None, *past: Value | None, **attributes: Any
) -> list[Value]:
    # In opset 23, a mask for one key serves all. Later it hides the others.
    if mask and mask.shape[-1:] in ((), (1,)):
        keys = sum(idioms.extent_of(each, -2) for each in (k, *past[:1]) if each)
        mask = idioms.broadcast_to(mask, (*mask.shape[:-1], keys))
    return standard_attention(q, k, v, mask, *past, **attributes)


def _visibility(
    queries: int, keys: int, first: int, lengths: Value | None, behind: int, ahead: int
) -> list[Traced]:
    """What must hold for a query to see a key, as booleans that stretch to the scores.

    The key lies within its sequence's length, and within the window around the query.
    """
    if not lengths and behind == ahead == _UNBOUNDED:
        return []
    places, conditions = Traced(idioms.counting(keys, INT32)), []
    start: Traced | int = first
    if lengths:
        require(lengths.rank == 1, f"nonpad_kv_seqlen must be a vector, not {lengths.shape}")
        ends = Traced(idioms.unsqueeze(lengths, [1, 2, 3]))
        conditions, start = [places < ends], ends - queries
    ages = Traced(idioms.counting(queries, INT32))[:, None] + start - places
    if behind != _UNBOUNDED:
        conditions.append(ages <= min(behind, INT32.limits[1]))
    if ahead != _UNBOUNDED:
        conditions.append(ages >= -min(ahead, INT32.limits[1]))
    return conditions


def _over_all_keys(mask: Value, k: Value) -> Value:
    """A mask of booleans or of the keys' type. If it is too short, it hides the other keys."""
    mask = mask if mask.dtype is BOOL else idioms.as_type(mask, k.dtype)
    if (missing := k.shape[2] - idioms.extent_of(mask, -1)) <= 0:
        return mask
    widths = [*[(0, 0)] * (mask.rank - 1), (0, missing)]
    return apply(movement.pad, mask, widths, 0 if mask.dtype is BOOL else -math.inf)


def _restricted(mask: Value | None, conditions: list[Traced]) -> Value | None:
    """The mask, also hiding each key that fails one of the conditions."""
    if not conditions:
        return mask
    is_seen = functools.reduce(lambda a, b: a & b, conditions)
    if not mask:
        return is_seen.value
    return apply(elementwise.where, is_seen, mask, False if mask.dtype is BOOL else -math.inf)


def _score_stages(
    q: Value, k: Value, mask: Value | None, scale: float | None, softcap: float, is_wide: bool
) -> list[Value]:
    """The scaled products, then those capped, then masked, and then their softmax."""
    factor = 1 / math.sqrt(max(q.shape[3], 1)) if scale is None else scale
    products = capped = Traced(_by_groups(q, idioms.swap_last_axes(k))) * factor
    if softcap > 0:
        capped = Traced(apply(activation.tanh, products / softcap)) * softcap
    if mask and mask.dtype is BOOL:
        masked = apply(elementwise.where, mask, capped, -math.inf)
    else:
        masked = (capped + mask if mask else capped).value
    weights = apply(softmaxes.softmax, idioms.as_type(masked, FLOAT64) if is_wide else masked)
    if mask:
        sees_nothing = Traced(apply(reduction.max, masked, -1, keepdims=True)) == -math.inf
        weights = apply(elementwise.where, sees_nothing, 0.0, weights)
    return [products.value, capped.value, masked, idioms.as_type(weights, q.dtype)]


def _by_groups(a: Value, b: Value) -> Value:
    """A product for each head of `a`, with the head of `b` that its group shares."""
    (batch, heads, rows, depth), shared = a.shape, b.shape[1]
    require(shared > 0 and heads % shared == 0, f"{heads} heads cannot share {shared}")
    grouped = idioms.reshape(a, (batch, shared, heads // shared * rows, depth))
    return idioms.reshape(apply(matrix.matmul, grouped, b), (batch, heads, rows, b.shape[3]))


@converts("RotaryEmbedding", since=23)
def standard_rotary_embedding(
    x: Value,
    cos_cache: Value,
    sin_cache: Value,
    position_ids: Value | None = None,
    *,
    interleaved: Literal[0, 1] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """The rotation of batch x length x hidden, or of batch x heads x length x depth.

    Without `position_ids`, the caches are batch x length x angles.
    """
    require(x.rank in (3, 4), f"the input must have 3 or 4 axes, not {x.shape}")
    heads = x
    if x.rank == 3:
        require(num_heads > 0, "an input of 3 axes needs num_heads")
        heads = idioms.reshape(x, (*x.shape[:2], num_heads, x.shape[2] // num_heads))
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2
    require(idioms.extent_of(cos_cache, -1) == pairs, f"cos_cache must have {pairs} angles")
    if not position_ids:
        require(cos_cache.rank == 3, "without position_ids, cos_cache must have 3 axes")
        count = math.prod(tokens := cos_cache.shape[:2])
        position_ids = idioms.reshape(idioms.counting(count, INT32), tokens)
        cos_cache, sin_cache = (idioms.reshape(c, (count, pairs)) for c in (cos_cache, sin_cache))
    require(position_ids.rank == 2, f"position_ids must have 2 axes, not {position_ids.shape}")
    head_axis = 2 if x.rank == 3 else 1
    result = rotated(heads, position_ids, cos_cache, sin_cache, interleaved, head_axis)
    return idioms.reshape(result, x.shape)
