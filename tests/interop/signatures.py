"""Small TFLite files for the tests of LiteRT's drop-in."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from formats.tflite_models import Sketch

X = np.float32([[1, -2, 3, -4]])


def signature(key, number, graph):
    inputs, outputs = (
        [schema.TensorMapT(f"{key}_{index}", index) for index in end]
        for end in (graph.inputs, graph.outputs)
    )
    return schema.SignatureDefT(inputs, outputs, key, number)


def two_signatures():
    """Subgraph 0 is `-(x + 1)`, for any batch. Subgraph 1, of the first signature, is `x * x`."""
    sketch = Sketch()
    first, x = sketch.graph, sketch.input(X)
    first.tensors[x].shapeSignature = [-1, 4]
    sketch.operator("NEG", [sketch.operator("ADD", [x, sketch.constant(np.ones(4, "f4"))])])
    sketch.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
    sketch.operator("SQUARE", [sketch.input(X)])
    sketch.model.subgraphs.append(sketch.graph)
    sketch.model.signatureDefs = [signature("square", 1, sketch.graph), signature("add", 0, first)]
    return sketch.content()


def custom_operator():
    sketch = Sketch()
    sketch.operator("CUSTOM", [sketch.input(X)])
    sketch.model.operatorCodes[0].customCode = "Frob"
    return sketch.content()
