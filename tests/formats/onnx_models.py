"""Builds small ONNX models, and runs them on ONNX Runtime."""

import copy

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import foveal as fv


def declared(name, array, shape=None):
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, element_type, shape or array.shape)


def float_output(name):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, None)


def graph_model(nodes, inputs, outputs, constants=(), opset=20):
    weights = [numpy_helper.from_array(array, name) for name, array in dict(constants).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def node_model(operator, x, *constants, opset=20, outputs=1, **attributes):
    """One node, whose first input is the model's. `None` is an input that is left out."""
    names = ["" if each is None else f"c{number}" for number, each in enumerate(constants)]
    results = [f"y{number}" for number in range(outputs)]
    return graph_model(
        [helper.make_node(operator, ["x", *names], results, **attributes)],
        [declared("x", x)],
        [float_output(name) for name in results],
        {name: np.asarray(each) for name, each in zip(names, constants, strict=True) if name},
        opset,
    )


def with_open_axes(model, axes=None):
    """The bytes of a model whose inputs leave these axes open, and whose outputs have no shape.

    `model` may be bytes. `axes` is one list for all inputs, a dict of them by the input's number,
    or `None` for every axis. No two open axes share a name.
    """
    model = onnx.load_from_string(model) if isinstance(model, bytes) else copy.deepcopy(model)
    for number, given in enumerate(model.graph.input):
        own = axes.get(number, ()) if isinstance(axes, dict) else axes
        for axis, extent in enumerate(given.type.tensor_type.shape.dim):
            if own is None or axis in own:
                extent.dim_param = f"{given.name}.{axis}"
    for output in model.graph.output:
        if output.HasField("type"):
            output.type.tensor_type.ClearField("shape")
    return model.SerializeToString()


def onnx_runtime(content, *inputs):
    """Its optimiser is off, so that each operator keeps the meaning that ONNX gives it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(content, options)
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def assert_agrees_with_onnx_runtime(model, x):
    for output in model.graph.output:
        output.ClearField("type")
    expected = onnx_runtime(model.SerializeToString(), x)
    for output, array in zip(model.graph.output, expected, strict=True):
        output.CopyFrom(declared(output.name, array))
    results = fv.load(model.SerializeToString(), backends="reference").run({"x": x})
    for result, wanted in zip(results.values(), expected, strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)
