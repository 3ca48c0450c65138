"""Updates a float16 tensor as it is stored, so that it can be done in place.

A file's float16 tensors are read as float32. Left at that, a cache would be widened, updated and
narrowed again, all of it in every call.
"""

from __future__ import annotations

from foveal.core.dtypes import FLOAT16, FLOAT32
from foveal.graph.build import apply
from foveal.graph.graph import Graph, Node, Value
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import scattering
from foveal.ops.nn.conversion import astype

_OPERANDS: dict[AnyOperator, tuple[str, ...]] = {
    scattering.scatter_elements: ("x", "updates"),
    scattering.scatter_nd: ("x", "updates"),
    scattering.update_slice: ("x", "update"),
    scattering.update_cache: ("cache", "update"),
    scattering.grow_cache: ("cache",),
}
"""For each operator, the parameters whose elements it moves. The original is the first."""


def narrow_updates(graph: Graph) -> Graph:
    """Makes in float16 each update that only replaces elements, between casts from and to that."""
    if astype not in graph.operators or graph.operators.isdisjoint(_OPERANDS):
        return graph
    ends_in_half: set[Node] = set()
    for node in reversed(graph.nodes):
        if node.operator is astype:
            is_narrowing = node.output.dtype is FLOAT16
        else:
            is_narrowing = (
                node.operator in _OPERANDS
                and node.arguments.get("combine", "replace") == "replace"
                and not ends_in_half.isdisjoint(graph.successors(node))
            )
        if is_narrowing:
            ends_in_half.add(node)

    def narrowed(node: Node, original: Node) -> Value | None:
        if original not in ends_in_half:
            return None
        if node.operator is astype:
            return _widened_half(node.inputs[0])
        first, *others = _OPERANDS[node.operator]
        if not (half := _widened_half(node.arguments[first])):
            return None
        updates = {name: apply(astype, node.arguments[name], FLOAT16) for name in others}
        return apply(astype, node.changed(**{first: half}, **updates).output, FLOAT32)

    return graph.rewritten(narrowed)


def _widened_half(value: Value) -> Value | None:
    """The float16 tensor of which this is the float32 copy, if there is one."""
    node = value.producer
    is_widened = node and node.operator is astype and value.dtype is FLOAT32
    return node.inputs[0] if node and is_widened and node.inputs[0].dtype is FLOAT16 else None
