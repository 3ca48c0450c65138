"""The attention layers that ONNX Runtime's transformer optimiser and its model builder write.

A `scale` of zero stands for the default.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from foveal.core.dtypes import INT32
from foveal.core.errors import UnsupportedError
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.formats.onnx.heads import joined_heads, split_heads
from foveal.formats.onnx.rotary import rotated
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.trace.traced import Traced
from foveal.ir.shapes import larger, smaller
from foveal.ops.arguments import require
from foveal.ops.nn import elementwise, matrix, scattering
from foveal.ops.nn.attention import attention
from foveal.ops.nn.index_ranges import checked_indices

converts = Converters()

_MASK_FILTER_VALUE = -10000.0


def _attended(q: Value, k: Value, v: Value, mask: Value | None, causal: int, scale: float) -> Value:
    """The attention of separate heads, joined again as batch x length x hidden."""
    return joined_heads(apply(attention, q, k, v, mask, bool(causal), scale or None))


def _appended(past: Value | None, new: Value) -> Value:
    """The keys or values of a cache, if there is one, and then the `new` ones."""
    return idioms.concatenate([past, new], 2) if past else new


def _require_both_or_neither(**inputs: Value | None) -> None:
    require(all(inputs.values()) or not any(inputs.values()), f"{' and '.join(inputs)} go together")


def _unpadded_keys(mask: Value, batch: int, keys: int) -> Value:
    """Whether each key is seen, as booleans that stretch to batch x heads x queries x keys.

    A vector has each sequence's end, and then perhaps each one's start. Any other mask is positive
    for the keys that are seen, by all queries or by each.
    """
    if mask.rank in (2, 3):
        return idioms.unsqueeze((Traced(mask) > 0).value, range(1, 5 - mask.rank))
    if mask.shape not in ((batch,), (2 * batch,)):
        raise UnsupportedError(f"a mask of shape {mask.shape} for a batch of {batch}")
    limits = Traced(idioms.unsqueeze(mask, [1, 2, 3]))
    places = Traced(idioms.counting(keys, INT32))
    if mask.shape == (batch,):
        return (places < limits).value
    return ((places < limits[:batch]) & (places >= limits[batch:])).value


def _score_bias(k: Value, mask: Value | None, fill: float, bias: Value | None) -> Value | None:
    """What is added to the scores of the keys `k`: `bias`, and `fill` where `mask` has padding."""
    if not mask:
        return bias
    is_seen = _unpadded_keys(mask, k.shape[0], k.shape[2])
    padding = apply(elementwise.where, is_seen, 0.0, fill)
    return apply(elementwise.add, padding, bias) if bias else padding


@converts("com.microsoft.Attention")
def projected_attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask_index: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    num_heads: int,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
    output_count: Literal[1, 2],
) -> list[Value]:
    """Self-attention with its projections. A cache is the keys and the values, stacked."""
    projected = apply(matrix.dense, x, idioms.swap_last_axes(weights), bias)
    widths = qkv_hidden_sizes or [projected.shape[-1] // 3] * 3
    require(len(widths) == 3, "qkv_hidden_sizes must have three entries")
    q, k, v = (
        split_heads("a projection", part, num_heads) for part in idioms.split(projected, -1, widths)
    )
    if past:
        require(past.shape[:1] == (2,), f"past of {past.shape} must stack keys and values")
        k, v = (_appended(idioms.subscript(past, [n]), new) for n, new in enumerate((k, v)))
    mask = _score_bias(k, mask_index, mask_filter_value, attention_bias)
    result = _attended(q, k, v, mask, unidirectional, scale)
    if output_count == 1:
        return [result]
    return [result, idioms.stack([k, v], 0)]


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    key_padding_mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: Literal[0, 1] = 0,
    output_count: Literal[1, 2, 3],
) -> list[Value]:
    """Self- or cross-attention. Keys and values that come split into heads have had their bias."""
    if not (key and value):
        raise UnsupportedError("a packed query or key")
    _require_both_or_neither(past_key=past_key, past_value=past_value)
    given = {"query": query} if key.rank == 4 else {"query": query, "key": key, "value": value}
    if bias:
        width = idioms.extent_of(query, -1)
        shifts = idioms.split(bias, 0, [width, width, idioms.extent_of(bias, 0) - 2 * width])
        pairs = zip(given.items(), shifts, strict=False)
        given = {name: apply(elementwise.add, x, shift) for (name, x), shift in pairs}
    q, *split = (split_heads(name, x, num_heads) for name, x in given.items())
    k, v = split or (key, value)
    if unidirectional and q.shape[2] != k.shape[2]:
        raise UnsupportedError("unidirectional=1 with a query and a key of different lengths")
    k, v = _appended(past_key, k), _appended(past_value, v)
    mask = _score_bias(k, key_padding_mask, mask_filter_value, attention_bias)
    return [_attended(q, k, v, mask, unidirectional, scale), k, v][:output_count]


@converts("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    seqlens_k: Value | None = None,
    total_sequence_length: Value | None = None,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    *,
    causal: Literal[1] = 1,
    do_rotary: Literal[0, 1] = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    rotary_interleaved: Literal[0, 1] = 0,
    scale: float = 0.0,
    smooth_softmax: Literal[-1, 0] = 0,
    softcap: Literal[0] = 0,
    output_count: Literal[1, 2, 3],
) -> list[Value]:
    """Causal attention over a cache, in which each sequence has a length of its own.

    `seqlens_k` is the position of each sequence's last token. The new tokens end there, unless they
    are a prompt that is padded beyond it. The cache grows to `total_sequence_length` if it must.
    """
    require(seqlens_k and total_sequence_length, "seqlens_k and total_sequence_length are required")
    assert seqlens_k and total_sequence_length
    _require_both_or_neither(past_key=past_key, past_value=past_value)
    q, k, v = _grouped_heads(query, key, value, num_heads, kv_num_heads)
    batch, _, length, _ = q.shape
    if k.shape[2] != length:
        raise UnsupportedError("a query and a key of different lengths")
    held = idioms.extent_of(past_key, 2) if past_key else 0
    room = larger(idioms.size("total_sequence_length", total_sequence_length), held)
    require(length <= room, f"total_sequence_length is less than the {length} new tokens")
    last = apply(checked_indices, seqlens_k, [0], [smaller(room, held + length) - 1])
    ends = Traced(idioms.reshape(last, (batch, 1))) + 1
    starts = apply(elementwise.maximum, ends - length, 0)
    positions = Traced(starts) + idioms.counting(length, INT32)
    if do_rotary:
        require(cos_cache and sin_cache, "do_rotary needs cos_cache and sin_cache")
        assert cos_cache and sin_cache
        q, k = (
            rotated(x, positions.value, cos_cache, sin_cache, rotary_interleaved, head_axis=1)
            for x in (q, k)
        )
    k, v = _written(past_key, k, starts, room), _written(past_value, v, starts, room)
    mask = _causal_window(positions, ends, room, local_window_size)
    return [_attended(q, k, v, mask, 0, scale), k, v][:output_count]


def _grouped_heads(
    query: Value, key: Value | None, value: Value | None, heads: int, shared: int
) -> list[Value]:
    """The heads of the query, key and value. Without the last two, `query` packs all three."""
    _require_both_or_neither(key=key, value=value)
    if key and value:
        given = ("query", query, heads), ("key", key, shared), ("value", value, shared)
        return [split_heads(*each) for each in given]
    packed = split_heads("query", query, heads + 2 * shared)
    return idioms.split(packed, 1, [heads, shared, shared])


def _written(past: Value | None, new: Value, starts: Value, room: int) -> Value:
    """A cache of `room` positions: `past` up to each sequence's start, then `new`, then zeros.

    As in ONNX Runtime, a `past` that shares its buffer with the result keeps what it has there.
    """
    if past and past.shape[2] == room:
        return apply(scattering.update_cache, past, new, starts, 2, drops_rest=True)
    if past:
        cache = apply(scattering.grow_cache, past, idioms.unsqueeze(starts, [2, 3]), 2, room)
    else:
        cache = idioms.filled((*new.shape[:2], room, new.shape[3]), 0, new.dtype)
    return apply(scattering.update_cache, cache, new, starts, 2)


def _causal_window(positions: Traced, ends: Traced, room: int, window: int) -> Value:
    """Whether each query sees each key: its own and earlier ones, or the last `window` of those."""
    require(window == -1 or window > 0, f"local_window_size must be -1 or positive, not {window}")
    places = Traced(idioms.counting(room, INT32))
    ages = positions[:, None, :, None] - places
    is_seen = (ages >= 0) & (places < ends[:, None, :, None])
    return (is_seen if window == -1 else is_seen & (ages < window)).value
