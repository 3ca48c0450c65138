"""The two layouts of attention's heads: side by side, and along an axis of their own."""

from __future__ import annotations

from foveal.formats import idioms
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.arguments import require
from foveal.ops.nn import movement


def split_heads(name: str, x: Value, heads: int) -> Value:
    """A tensor of batch x length x hidden, as batch x heads x length x depth."""
    require(
        x.rank == 3 and heads > 0 and x.shape[2] % heads == 0,
        f"{name} of {x.shape} does not split into {heads} heads",
    )
    parts = idioms.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))
    return apply(movement.transpose, parts, (0, 2, 1, 3))


def joined_heads(x: Value) -> Value:
    """A tensor of batch x heads x length x depth, as batch x length x hidden."""
    batch, heads, length, depth = x.shape
    return idioms.reshape(
        apply(movement.transpose, x, (0, 2, 1, 3)), (batch, length, heads * depth)
    )
