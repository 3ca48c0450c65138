import numpy as np
import pytest
from formats.onnx_models import node_model
from onnx import helper

import foveal as fv
from foveal.interop import onnx_backend

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}])
def test_inputs_come_in_any_form_and_outputs_have_names(inputs):
    outputs = onnx_backend.run_model(node_model("Relu", X), inputs)
    np.testing.assert_array_equal(outputs["y0"], np.maximum(X, 0), strict=True)
    assert outputs[0] is outputs["y0"]


def test_a_node_runs_alone():
    node = helper.make_node("Clip", ["x", "", "high"], ["y"])
    (result,) = onnx_backend.run_node(node, [X, np.float32(1)], backends="reference")
    np.testing.assert_array_equal(result, np.minimum(X, 1), strict=True)


def test_a_node_takes_its_opset_and_its_outputs_types():
    node = helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    outputs = onnx_backend.run_node(node, [X], "CPU", [(X.dtype, (1, 2, 3))], opset_version=11)
    np.testing.assert_array_equal(outputs["y"], X[None], strict=True)


def test_only_the_cpu_is_a_device():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:1")
    with pytest.raises(fv.DeviceError, match="CUDA"):
        onnx_backend.prepare(node_model("Relu", X), "CUDA")
