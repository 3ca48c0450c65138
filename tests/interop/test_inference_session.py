"""The same calls, made of Foveal's stand-in and of ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from formats.onnx_models import declared, graph_model, node_model
from onnx import helper

import foveal as fv
from foveal.interop import onnxruntime as stand_in

CPU, OPENCL = "CPUExecutionProvider", "OpenCLExecutionProvider"
X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def content():
    nodes = [
        helper.make_node("Add", ["x", "bias"], ["sum"]),
        helper.make_node("Less", ["x", "bias"], ["below"]),
    ]
    shape = ["batch", 3]
    outputs = [declared("sum", X, shape), declared("below", X > 0, shape)]
    model = graph_model(nodes, [declared("x", X, shape)], outputs, {"bias": X[1]})
    model.producer_name, model.doc_string, model.model_version = "maker", "About it", 7
    model.domain, model.graph.doc_string = "example", "About its graph"
    helper.set_model_props(model, {"labels": "cat, dog"})
    return model.SerializeToString()


def observed(engine, source):
    options = engine.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = engine.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = engine.ExecutionMode.ORT_SEQUENTIAL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = engine.InferenceSession(source, sess_options=options, providers=[(CPU, {})])
    runs = [
        session.run(None, {"x": X}),
        session.run([], {"x": X[:1]}),
        session.run(["below", "sum"], {"x": X}),
        session.run(output_names=["sum"], input_feed={"x": [[1, 2, 3]]}),
    ]
    metadata = session.get_modelmeta()
    return {
        "runs": [[(each.dtype, each.tolist()) for each in run] for run in runs],
        "inputs": [(each.name, each.type, each.shape) for each in session.get_inputs()],
        "outputs": [(each.name, each.type, each.shape) for each in session.get_outputs()],
        "metadata": [getattr(metadata, name) for name in stand_in.ModelMetadata.__annotations__],
        "providers": session.get_providers(),
        "threads": session.get_session_options().intra_op_num_threads,
    }


def test_a_script_sees_what_it_sees_on_onnx_runtime(content, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content)
    for source in (content, path, str(path)):
        assert observed(stand_in, source) == observed(onnxruntime, source)


def observed_values(engine, content):
    session, options = engine.InferenceSession(content), engine.RunOptions()
    options.log_severity_level = 3
    options.add_run_config_entry("disable_synchronize_execution_providers", "0")
    x = engine.OrtValue.ortvalue_from_numpy(X.copy())
    total = engine.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32)
    values = session.run_with_ort_values(None, {"x": x}, options)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_output("below")
    binding.bind_ortvalue_output("sum", total)
    x.update_inplace(-X)
    session.run_with_iobinding(binding, options)
    arrays = [*session.run(None, {"x": x}, options), *binding.copy_outputs_to_cpu()]
    return [each.tolist() for each in arrays] + [
        (v.numpy().tolist(), v.shape(), v.data_type(), v.device_name(), v.is_tensor())
        for v in (*values, *binding.get_outputs(), total)
    ]


def test_values_and_bindings_behave_as_on_onnx_runtime(content):
    assert observed_values(stand_in, content) == observed_values(onnxruntime, content)


def test_no_run_starts_once_told_to_terminate(content):
    with pytest.raises(fv.InputError, match="terminate"):
        stand_in.InferenceSession(content).run(None, {"x": X}, stand_in.RunOptions(terminate=True))


def test_a_model_without_a_version_has_the_same_one_in_both():
    bare = node_model("Relu", X).SerializeToString()
    ours, theirs = (each.InferenceSession(bare).get_modelmeta() for each in (stand_in, onnxruntime))
    assert ours.version == theirs.version


def test_the_opencl_provider_is_the_opencl_back_end(content, opencl):
    assert stand_in.get_available_providers() == [OPENCL, CPU]
    session = stand_in.InferenceSession(content, None, [OPENCL], [{"device_id": 0}])
    assert session.get_providers() == [OPENCL, CPU]
    assert {kernel.backend for kernel in session.model.explain(X).kernels} == {opencl}


def test_a_provider_that_is_not_available_is_passed_over(content):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = stand_in.InferenceSession(content, providers=["CUDAExecutionProvider"])
    assert session.get_providers() == [CPU]


def test_without_providers_the_enclosing_options_choose(content):
    with fv.options(backends="reference"):
        session = stand_in.InferenceSession(content)
    assert {kernel.backend for kernel in session.model.explain(X).kernels} == {"reference"}


@pytest.mark.parametrize(
    ("outputs", "feed", "message"),
    [
        (["product"], {"x": X}, "the model's outputs are"),
        (None, {"y": X}, "the model's inputs are"),
        (None, {"x": X.astype(np.float64)}, "must be float32"),
        (None, {"x": [[1, 2, 3], [4]]}, "must hold float32"),
    ],
)
def test_wrong_runs(content, outputs, feed, message):
    with pytest.raises(fv.InputError, match=message):
        stand_in.InferenceSession(content).run(outputs, feed)


def test_what_cannot_be_honoured_is_refused(content):
    with pytest.raises(fv.UnsupportedError, match="enable_profiling"):
        stand_in.InferenceSession(content, stand_in.SessionOptions(enable_profiling=True))
    with pytest.raises(fv.UnsupportedError, match="cuda"):
        stand_in.OrtValue.ortvalue_from_numpy(X, "cuda")
    with pytest.raises(fv.ModelError, match="not an ONNX model"):
        stand_in.InferenceSession(content[:-3])
