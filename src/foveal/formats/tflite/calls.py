"""Which subgraphs of a TFLite file call which."""

from __future__ import annotations

from foveal.core.limits import operators_worth
from foveal.formats.call_limits import require_modest_calls
from foveal.formats.tflite.reader import TfliteOperator, TfliteSubgraph


def called_by(graph: TfliteSubgraph, operator: TfliteOperator) -> dict[str, TfliteSubgraph]:
    """The subgraphs that an operator calls, by the names of the options that number them."""
    return {
        name: graph.sibling(index)
        for name, index in operator.options.all.items()
        if name.endswith("_subgraph_index") and isinstance(index, int)
    }


def require_modest(graph: TfliteSubgraph) -> None:
    """Raises if the subgraphs that it calls recurse, or are beyond the limits."""
    require_modest_calls(graph, _contents)


def _contents(graph: TfliteSubgraph) -> tuple[int, list[TfliteSubgraph]]:
    """The number of operators in a subgraph, and the subgraph behind each call in it."""
    callees = [each for op in graph.operators for each in called_by(graph, op).values()]
    own = sum(operators_worth(len(op.inputs) + len(op.outputs)) for op in graph.operators)
    return own, callees
