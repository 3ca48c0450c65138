"""ONNX's recurrent layers with open time and batch axes, checked against ONNX Runtime."""

import numpy as np
from formats.onnx_models import declared, graph_model, onnx_runtime
from onnx import helper

import foveal as fv

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DEPTH = 5


def assert_follows_onnx_runtime(kind, width, shapes, *, learns=False, options=(), **attributes):
    """`shapes` are the steps and batch of each call. If it `learns`, weights are inputs too."""
    random = np.random.default_rng(width)
    sides, size = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * width
    states = ["h", "c"][: 1 + (kind == "LSTM")]

    def floats(*shape):
        return (random.normal(0, 1, shape) / shape[-1] ** 0.5).astype(np.float32)

    def weights():
        shapes = {"w": (size, DEPTH), "r": (size, width), "b": (2 * size,)}
        return {name: floats(sides, *shape) for name, shape in shapes.items()}

    def inputs(steps, batch):
        lengths = random.integers(0, steps + 1, batch, np.int32)
        given = {"x": floats(steps, batch, DEPTH), "lengths": lengths}
        given |= {name: floats(sides, batch, width) for name in states}
        return given | (weights() if learns else {})

    open_shapes = {"x": ["time", "batch", DEPTH], "lengths": ["batch"], **dict.fromkeys("wrb")}
    state_shape, outputs = [sides, "batch", width], ["y", *(f"last_{name}" for name in states)]
    arguments = ["x", "w", "r", "b", "lengths", *states]
    content = graph_model(
        [helper.make_node(kind, arguments, outputs, hidden_size=width, **attributes)],
        [declared(n, x, open_shapes.get(n, state_shape)) for n, x in inputs(1, 1).items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        {} if learns else weights(),
    ).SerializeToString()

    model = fv.load(content, **dict(options))
    for shape in shapes:
        given = inputs(*shape)
        expected = onnx_runtime(content, *given.values())
        for found, wanted in zip(model.run(given).values(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-4, 2e-5, err_msg=str(shape), strict=True)
