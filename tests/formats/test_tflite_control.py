"""Branches, loops and composites, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from formats.samples import floats
from formats.tflite_models import Result, Sketch, assert_agrees_with_litert, options

import foveal as fv

X, COUNT = floats(3, 5), np.int32(0)
INT32, BOOL = [Result("int32")], [Result("bool")]


def scaling(sketch, factor):
    """Adds a subgraph that multiplies, and returns its number."""
    inner = sketch.subgraph()
    inner.operator("MUL", [inner.input(X), inner.constant(np.float32(factor))], options("Mul"))
    return len(sketch.model.subgraphs) - 1


def is_below(sketch, x, limit):
    total = sketch.operator("SUM", [x, sketch.constant([0, 1])], options("Reducer"))
    return sketch.operator("LESS", [total, sketch.constant(np.float32(limit))], results=BOOL)


def branching():
    sketch = Sketch()
    x = sketch.input(X)
    table = options(
        "If", thenSubgraphIndex=scaling(sketch, 2), elseSubgraphIndex=scaling(sketch, 3)
    )
    sketch.operator("IF", [is_below(sketch, x, 0), x], table)
    return sketch


@pytest.mark.parametrize("sign", [-1, 1])
def test_if(sign):
    assert_agrees_with_litert(branching(), X * sign)


def counting_to(limit):
    sketch = Sketch()
    test, body = sketch.subgraph(), sketch.subgraph()
    count, x = test.input(COUNT), test.input(X)
    if limit == "the sum":
        is_below(test, x, 99)
    else:
        test.operator("LESS", [count, test.constant(limit)], results=BOOL)
    body.graph.outputs = [
        body.operator("ADD", [body.input(COUNT), body.constant(1)], options("Add"), INT32),
        body.operator("ADD", [body.input(X), body.constant(np.abs(X))], options("Add")),
    ]
    x, table = sketch.input(X), options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    sketch.operator("WHILE", [sketch.constant(0), x], table, [*INT32, Result()])
    return sketch


@pytest.mark.parametrize("limit", [0, 3, 50, "the sum"])
def test_while(limit):
    assert_agrees_with_litert(counting_to(limit), X)


def test_a_composite_is_its_decomposition():
    sketch = Sketch()
    sketch.operator("STABLEHLO_COMPOSITE", [sketch.input(X)])
    (operator,) = sketch.graph.operators
    operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    operator.builtinOptions2 = options(
        "StableHLOComposite", name="triple", decompositionSubgraphIndex=scaling(sketch, 3)
    )
    np.testing.assert_array_equal(fv.load(sketch.content())(X), X * 3)


@pytest.mark.parametrize(("index", "message"), [(0, "call each other"), (9, "subgraph 9")])
def test_a_branch_to_no_sound_subgraph(index, message):
    sketch = branching()
    sketch.graph.operators[-1].builtinOptions.thenSubgraphIndex = index
    with pytest.raises(fv.ModelError, match=message):
        fv.load(sketch.content())


def test_what_a_subgraph_lacks_is_listed():
    sketch = branching()
    sketch.model.operatorCodes[0] = schema.OperatorCodeT(
        127, builtinCode=schema.BuiltinOperator.HASHTABLE_FIND
    )
    with pytest.raises(fv.UnsupportedError, match="HASHTABLE_FIND"):
        fv.load(sketch.content())
