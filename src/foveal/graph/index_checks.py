"""The values that a graph computes beside its results, to find indices that are out of range."""

from __future__ import annotations

from foveal.core.index_checks import IndexRule
from foveal.graph.build import apply
from foveal.graph.graph import Graph, Value
from foveal.graph.shapes.sentinels import may_be_zero, with_sentinel
from foveal.ops.nn.index_ranges import INDEX_RANGES, IndexRange, checked_indices, stray_index
from foveal.ops.nn.movement import append_sentinel, reshape


def index_checks(graph: Graph) -> dict[Value, IndexRule]:
    """For each tensor of run-time indices, a value that finds one out of range, with its rule."""
    demands: dict[tuple[Value, int], tuple[str, IndexRange]] = {}
    for node in graph.nodes if graph.operators & INDEX_RANGES.keys() else ():
        if not (demand := node.unchecked_indices()):
            continue
        indices, wanted = demand
        while indices.producer and indices.producer.operator in (checked_indices, append_sentinel):
            indices = indices.producer.inputs[0]
        # One check serves all readers, such as a stack of recurrent layers.
        _, earlier = demands.get(key := (indices, len(wanted.lows)), ("", wanted))
        demands[key] = node.operator.name, wanted.intersection(earlier)
    return {
        _stray_index(indices, wanted): IndexRule(reader, *wanted)
        for (indices, _), (reader, wanted) in demands.items()
    }


def _stray_index(indices: Value, wanted: IndexRange) -> Value:
    """A scalar that holds an index outside `wanted`, if there is one."""
    if not may_be_zero(count := indices.type.size):
        return apply(stray_index, indices, *wanted)
    return apply(
        stray_index, with_sentinel(apply(reshape, indices, (count,)), 0, 0), *wanted, count
    )
