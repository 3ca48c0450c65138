"""Finds a group norm that is spelled as the instance norm of a reshape, as PyTorch exports it.

The reshape would keep an image from lying channels last, and cost a transpose on either side.
"""

from __future__ import annotations

from foveal.graph.build import apply
from foveal.graph.graph import Graph, Node, Value
from foveal.ir.shapes import certainly_equal, certainly_same_shape, is_symbolic
from foveal.ops.nn.conversion import spread_blocks
from foveal.ops.nn.movement import reshape
from foveal.ops.nn.norms import group_norm


def join_group_norm(graph: Graph) -> Graph:
    """Replaces `reshape(instance_norm(reshape(x, (n, groups, -1))), x.shape)` by one node."""
    return graph.rewritten(_as_group_norm) if group_norm in graph.operators else graph


def _as_group_norm(node: Node, original: Node) -> Value | None:
    norm = node.inputs[0].producer if node.operator is reshape else None
    if not norm or norm.operator is not group_norm:
        return None
    given = norm.arguments
    grouped: Value = given["x"]
    if not (grouped.producer and grouped.producer.operator is reshape and grouped.rank == 3):
        return None
    (x,) = grouped.producer.inputs
    if (
        x.rank < 3
        or given["axis"] != 1
        or given["groups"] is not None
        or is_symbolic([channels := x.shape[1], groups := grouped.shape[1]])
        or not (groups and channels and channels % groups == 0)
        or not certainly_equal(x.shape[0], grouped.shape[0])
        or not certainly_same_shape(x.shape, node.output.shape)
    ):
        return None
    gamma, beta = (
        given[name] and apply(spread_blocks, given[name], 0, channels // groups, channels)
        for name in ("gamma", "beta")
    )
    return norm.changed(x=x, gamma=gamma, beta=beta, groups=groups).output
