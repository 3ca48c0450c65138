"""Which parts of a graph its outputs depend on. The rest is not read, and so is never refused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from foveal.formats.onnx.messages import GraphProto, NodeProto


def needed_names(graph: GraphProto) -> set[str]:
    """The names of the outputs, and of all the tensors that those are computed from."""
    unvisited, makers = dict(enumerate(graph.node)), defaultdict(list)
    for number, node in unvisited.items():
        for name in node.output:
            makers[name].append(number)
    needed: set[str] = set()
    waiting = [declared.name for declared in graph.output]
    while waiting:
        needed.add(name := waiting.pop())
        for number in makers.pop(name, ()):
            if number in unvisited:
                waiting += _read_by(unvisited.pop(number))
    return needed


def _read_by(node: NodeProto) -> Iterator[str]:
    """The names that a node reads, also from within its subgraphs."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from needed_names(attribute.g)
