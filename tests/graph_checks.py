"""Graphs as traced, before any pass or fusion, and their plainest evaluation."""

from foveal.core.dtypes import as_dtype
from foveal.core.types import TensorType
from foveal.graph.graph import Graph, Value
from foveal.graph.trace.traced import Traced
from foveal.ir.evaluate import evaluate


def graph_of(function, *examples):
    inputs = tuple(Value(TensorType(x.shape, as_dtype(x.dtype))) for x in examples)
    results = function(*map(Traced, inputs))
    results = [results] if isinstance(results, Traced) else results
    return Graph(inputs, tuple(result.value for result in results))


def operator_by_operator(graph, *inputs):
    arrays = dict(zip(graph.inputs, inputs, strict=True))

    def contents(value):
        return value.data if value.is_constant else arrays[value]

    for node in graph.nodes:
        given = {tensor: contents(value) for value, tensor in node.placeholders.items()}
        for value, result in zip(node.outputs, node.results, strict=True):
            arrays[value] = evaluate(result, given)
    return [contents(value) for value in graph.outputs]
