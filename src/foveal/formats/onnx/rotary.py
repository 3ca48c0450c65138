"""Rotary position embeddings, as ONNX Runtime's extensions have them."""

from __future__ import annotations

from typing import Literal

from foveal.core.dtypes import INT64
from foveal.formats import idioms
from foveal.formats.converters import Converters
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.graph.trace.traced import Traced
from foveal.ops.arguments import require
from foveal.ops.nn.rotary import rotate_pairs

converts = Converters()


def rotated(
    x: Value, positions: Value, cos_cache: Value, sin_cache: Value, interleaved: int, head_axis: int
) -> Value:
    """`x` with pairs of each head's first elements turned by the angles of their `positions`.

    `positions` is batch x length, and `x` also has an axis of heads, and a last one of depth.
    """
    require(cos_cache.shape == sin_cache.shape, "cos_cache and sin_cache must have one shape")
    cos, sin = (
        idioms.unsqueeze(idioms.rows_of(cache, positions), [head_axis])
        for cache in (cos_cache, sin_cache)
    )
    return apply(rotate_pairs, x, cos, sin, interleaved=bool(interleaved))


@converts("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: Literal[0, 1] = 0,
    is_packed_batching: Literal[0] = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
) -> Value:
    """The rotation of batch x length x hidden, or of batch x heads x length x depth.

    `position_ids` is batch x length, or else one number, at which every sequence starts.
    """
    require(x.rank in (3, 4), f"the input must have 3 or 4 axes, not {x.shape}")
    require(num_heads > 0 or not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    batch, length, turned = x.shape[0], x.shape[-2], 2 * idioms.extent_of(cos_cache, 1)
    require(turned > 0, "cos_cache must hold an angle for each position")
    heads = x
    if x.rank == 3:
        count = num_heads or x.shape[2] // turned
        require(count > 0, f"{x.shape[2]} elements do not make heads of {turned}")
        heads = idioms.reshape(x, (batch, length, count, x.shape[2] // count))
    wanted = rotary_embedding_dim or heads.shape[-1]
    require(turned == wanted, f"cos_cache turns {turned} elements of each head, and not {wanted}")
    if position_ids.rank < 2:
        start = Traced(idioms.reshape(position_ids, (1, 1)))
        position_ids = (start + idioms.counting(length, INT64)).value
    else:
        require(position_ids.shape == (batch, length), f"position_ids must be {(batch, length)}")
    head_axis = 2 if x.rank == 3 else 1
    result = rotated(heads, position_ids, cos_cache, sin_cache, interleaved, head_axis)
    return idioms.reshape(result, x.shape)
