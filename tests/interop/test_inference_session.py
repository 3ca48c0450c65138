"""The same calls, made of Foveal's stand-in and of ONNX Runtime."""

import pickle
import queue
from types import SimpleNamespace

import numpy as np
import onnx.parser
import onnxruntime
import pyopencl as cl
import pytest
from formats.onnx_models import declared, float_output, graph_model, node_model
from onnx import TensorProto, helper

import foveal as fv
from foveal.backends.opencl.driver import devices
from foveal.interop import onnxruntime as stand_in
from foveal.interop.onnxruntime import environment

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
    session = stand_in.InferenceSession(content, None, [OPENCL], [{"device_id": 0}])
    assert session.get_providers() == [OPENCL, CPU]
    assert session.get_provider_options() == {OPENCL: {"device_id": "0"}, CPU: {}}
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


def parsed(graph):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 20]> g {graph}'
    ).SerializeToString()


def assert_same(script):
    np.testing.assert_equal(script(stand_in), script(onnxruntime))


def shown(tensors):
    return [(each.name, each.type, each.shape) for each in tensors]


@pytest.mark.parametrize(
    ("kind", "expected"), [(cl.device_type.GPU, [OPENCL, CPU]), (cl.device_type.CPU, [CPU, OPENCL])]
)
def test_only_a_gpu_is_listed_before_the_cpu(opencl, monkeypatch, kind, expected):
    stand_in.get_available_providers()  # This opens the real device, which stays open.
    device = SimpleNamespace(type=kind, name="a device", vendor="its maker", vendor_id=1)
    monkeypatch.setattr(devices, "choose_device", lambda wanted: device)
    assert stand_in.get_available_providers() == expected


def test_a_subclass_sees_what_insightface_reads(content):
    def script(engine):
        class Session(engine.InferenceSession):
            def __init__(self, model, **named):
                super().__init__(model, **named)

        session = Session(content, providers=[CPU], provider_options=None, download=False)
        session.set_providers([CPU])
        session.disable_fallback()
        return session._providers, session._provider_options, session.run(None, {"x": X})

    assert_same(script)


def backends_of(session):
    return {backend for backend, _ in session.model.shares(X)}


def test_providers_can_be_changed_or_come_from_the_options(content, opencl):
    options = stand_in.SessionOptions()
    found = [each for each in stand_in.get_ep_devices() if each.ep_name == OPENCL]
    options.add_provider_for_devices(found, {})
    session = stand_in.InferenceSession(content, options)
    assert backends_of(session) == {opencl}
    session.set_providers([CPU])
    assert (backends_of(session), session.get_providers()) == ({"cpu"}, [CPU])


def test_a_session_leaves_a_failed_device_unless_told_not_to(content, opencl):
    def fail(feed):
        raise fv.DeviceError("the device is lost")

    session = stand_in.InferenceSession(content, providers=[OPENCL], enable_fallback=0)
    session.model.run = fail
    with pytest.raises(stand_in.capi.onnxruntime_pybind11_state.EPFail, match="lost"):
        session.run(None, {"x": X})
    session.enable_fallback()
    with pytest.warns(UserWarning, match="lost"):
        np.testing.assert_array_equal(session.run(["sum"], {"x": X})[0], X + X[1])
    assert session.get_providers() == [CPU]


@pytest.mark.parametrize("given", [np.float32([2]), np.float32([[2]]), [2.0]], ids=repr)
def test_a_lone_element_serves_as_a_scalar(given):
    model = parsed("(float[2,3] x, float k) => (float[2,3] y) { y = Mul(x, k) }")
    assert_same(lambda engine: engine.InferenceSession(model).run(None, {"x": X, "k": given}))


def test_an_input_of_no_stated_rank_keeps_its_shape():
    model = parsed("(float[] x) => (float[] y) { y = Neg(x) }")
    assert_same(lambda engine: engine.InferenceSession(model).run(None, {"x": X[:1, :1]})[0].shape)


def test_the_shape_that_a_file_leaves_out_is_found():
    model = node_model("Transpose", X).SerializeToString()
    assert_same(lambda engine: shown(engine.InferenceSession(model).get_outputs()))


def test_a_feed_replaces_an_initializer():
    model = parsed("(float[2,3] x, float[3] k = {1, 2, 3}) => (float[2,3] y) { y = Mul(x, k) }")

    def script(engine):
        session = engine.InferenceSession(model)
        runs = [session.run(None, feed) for feed in ({"x": X}, {"x": X, "k": X[0]}, {"x": X})]
        return shown(session.get_inputs()), shown(session.get_overridable_initializers()), runs

    assert_same(script)


@pytest.mark.parametrize("way", ["name", "denotation"])
def test_options_fix_a_free_dimension(content, way):
    model = onnx.load_from_string(content)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"

    def script(engine):
        options, key = engine.SessionOptions(), "batch" if way == "name" else "DATA_BATCH"
        getattr(options, f"add_free_dimension_override_by_{way}")(key, 2)
        session = engine.InferenceSession(model.SerializeToString(), options)
        with pytest.raises(engine.capi.onnxruntime_pybind11_state.InvalidArgument):
            session.run(None, {"x": X[:1]})
        return shown(session.get_inputs() + session.get_outputs()), session.run(None, {"x": X})

    assert_same(script)


def test_options_replace_an_initializer(content):
    def script(engine):
        options, value = engine.SessionOptions(), engine.OrtValue.ortvalue_from_numpy(X[0])
        options.graph_optimization_level = engine.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_initializer("bias", value)
        return engine.InferenceSession(content, options).run(None, {"x": X})

    assert_same(script)


def test_options_supply_external_weights(tmp_path):
    weights = np.arange(300, dtype=np.float32).reshape(3, 100)
    onnx.save(node_model("MatMul", X, weights), tmp_path / "model.onnx", save_as_external_data=True)
    content = (tmp_path / "model.onnx").read_bytes()

    def script(engine):
        folder, given = engine.SessionOptions(), engine.SessionOptions()
        key = "session.model_external_initializers_file_folder_path"
        folder.add_session_config_entry(key, str(tmp_path))
        value = engine.OrtValue.ortvalue_from_numpy(-weights)
        given.add_external_initializers(["c0"], [value])
        return [engine.InferenceSession(content, o).run(None, {"x": X}) for o in (folder, given)]

    assert_same(script)


def test_a_seed_repeats_the_random_numbers(monkeypatch):
    monkeypatch.setattr(environment.settings, "seed", None)
    model = parsed("(float[2,3] x) => (float[2,3] y) { y = RandomNormalLike(x) }")

    def drawn(seed):
        stand_in.set_seed(seed)
        return stand_in.InferenceSession(model).run(None, {"x": X})[0].tolist()

    assert drawn(1) == drawn(1) != drawn(2)


def test_raw_addresses_are_read_and_written_at_each_run(content):
    def script(engine):
        session, x, total = engine.InferenceSession(content), X.copy(), np.zeros_like(X)
        binding = engine.IOBinding(session)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("sum", "cpu", 0, TensorProto.FLOAT, total.shape, total.ctypes.data)
        x *= 2
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return total

    assert_same(script)


def test_values_share_memory_with_other_libraries():
    def script(engine):
        x = X.copy()
        values = [engine.OrtValue.from_dlpack(each) for each in (x, x.__dlpack__())]
        engine.OrtValue.ortvalue_from_numpy(x).update_inplace(np.arange(6, dtype=np.float32))
        bits = engine.OrtValue.ortvalue_from_numpy_with_onnx_type(X, TensorProto.INT32)
        return [
            (np.asarray(each), each.data_ptr() == x.ctypes.data, each.tensor_size_in_bytes())
            for each in (*values, bits)
        ]

    assert_same(script)


def test_a_run_can_report_to_a_callback(content):
    def script(engine):
        options, reports = engine.SessionOptions(), queue.Queue()
        options.intra_op_num_threads = 2
        session = engine.InferenceSession(content, options)
        for x in (X, X.T.copy()):
            session.run_async(["sum"], {"x": x}, lambda *report: reports.put(report), "mine")
            results, given, complaint = reports.get(timeout=60)
            yield results, given, bool(complaint)

    assert_same(lambda engine: list(script(engine)))


def opening(graph):
    return lambda engine, session: engine.InferenceSession(parsed(graph))


def running(graph, **feed):
    return lambda engine, session: engine.InferenceSession(parsed(graph)).run(None, feed)


def terminated(engine, session):
    options = engine.RunOptions()
    options.terminate = True
    session.run(None, {"x": X}, options)


def bound_to_a_wrong_shape(engine, session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("sum", engine.OrtValue.ortvalue_from_numpy(X.T.copy()))
    session.run_with_iobinding(binding)


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2, 3] x) => (float[] y) { y = Neg(x) }",
        "(float[n, 3] x) => (float[] y) { y = Transpose(x) }",
        "(float[?, 3] x) => (float[] y) { y = Neg(x) }",
        "(float[n, 3] x) => (float[?, ?] y) { y = Neg(x) }",
        "(float[n, 3] x) => (float[m, ?] y) { y = Neg(x) }",
        "(float[2, 3] x) => (int64[] y) { y = NonZero(x) }",
        "(float[n, 3] x) => (float[] y) { y = Concat<axis = 0>(x, x) }",
        "(float[n, 3] x) => (float[] y) { y = ReduceSum<keepdims = 0>(x) }",
        "(float[] x) => (float[] y) { y = Neg(x) }",
    ],
)
def test_an_output_that_declares_no_shape_shows_the_inferred_one(graph):
    ours, theirs = (opening(graph)(engine, None) for engine in (stand_in, onnxruntime))
    assert ours.get_outputs()[0].shape == theirs.get_outputs()[0].shape


def test_an_inferred_shape_follows_from_weights_and_is_cached(entry_folder):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["a"])]
    nodes += [helper.make_node("Reshape", ["a", "shape"], ["y"])]
    constants = {"w": np.ones((3, 600), np.float32), "shape": np.int64([0, 20, 30])}
    model = graph_model(nodes, [declared("x", X, ["n", 3])], [float_output("y")], constants)
    for engine in (onnxruntime, stand_in, stand_in):
        (output,) = engine.InferenceSession(model.SerializeToString()).get_outputs()
        assert output.shape == ["n", 20, 30]


@pytest.mark.parametrize("engine", [stand_in, onnxruntime], ids=["foveal", "onnxruntime"])
def test_options_give_back_their_latest_entries(engine):
    session, run = engine.SessionOptions(), engine.RunOptions()
    for value in ("first", "second"):
        session.add_session_config_entry("key", value)
        run.add_run_config_entry("key", value.upper())
    assert session.get_session_config_entry("key") == "second"
    assert run.get_run_config_entry("key") == "SECOND"
    with pytest.raises(RuntimeError):
        engine.SessionOptions().get_session_config_entry("key")


@pytest.mark.parametrize("engine", [stand_in, onnxruntime], ids=["foveal", "onnxruntime"])
def test_bindings_are_cleared_one_side_at_a_time(engine, content):
    session = engine.InferenceSession(content)
    binding = session.io_binding()

    def results():
        session.run_with_iobinding(binding)
        return [each.tolist() for each in binding.copy_outputs_to_cpu()]

    binding.bind_cpu_input("x", X)
    binding.bind_output("sum")
    assert results() == [(X + X[1]).tolist()]
    binding.clear_binding_outputs()
    assert binding.get_outputs() == binding.copy_outputs_to_cpu() == []
    binding.bind_output("below")
    assert results() == [(X[1] > X).tolist()]
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError):
        results()
    binding.bind_cpu_input("x", X[::-1])
    assert results() == [(X[1] > X[::-1]).tolist()]


MISTAKES = {
    "no file": (fv.ModelError, lambda engine, _: engine.InferenceSession("absent.onnx")),
    "a folder": (fv.ModelError, lambda engine, _: engine.InferenceSession(".")),
    "no bytes": (fv.ModelError, lambda engine, _: engine.InferenceSession(b"")),
    "junk": (fv.ModelError, lambda engine, _: engine.InferenceSession(b"junk junk")),
    "a number": (fv.InputError, lambda engine, _: engine.InferenceSession(3)),
    "an undefined name": (fv.ModelError, opening("(float[2] x) => (float[2] y) { y = Neg(z) }")),
    "an unknown operator": (
        fv.UnsupportedError,
        opening("(float[2] x) => (float[2] y) { y = Frob(x) }"),
    ),
    "clashing shapes in the file": (
        fv.ModelError,
        opening("(float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }"),
    ),
    "clashing shapes in a run": (
        fv.InputError,
        running("(float[a] x, float[b] z) => (float[a] y) { y = Add(x, z) }", x=X[0], z=X[0, :2]),
    ),
    "an index out of range": (
        fv.InputError,
        running("(float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }", x=X[0], i=[3]),
    ),
    "a missing input": (fv.InputError, lambda _, session: session.run(None, {})),
    "an extra input": (fv.InputError, lambda _, session: session.run(None, {"x": X, "z": X})),
    "an unknown output": (fv.InputError, lambda _, session: session.run(["z"], {"x": X})),
    "a name for a list": (fv.InputError, lambda _, session: session.run("sum", {"x": X})),
    "a wrong shape": (fv.InputError, lambda _, session: session.run(None, {"x": X.T})),
    "a wrong type": (fv.InputError, lambda _, session: session.run(None, {"x": X > 0})),
    "a ragged list": (fv.InputError, lambda _, session: session.run(None, {"x": [[1], [1, 2]]})),
    "terminate": (fv.InputError, terminated),
    "no entry": (fv.InputError, lambda engine, _: engine.RunOptions().get_run_config_entry("a")),
    "nothing bound": (fv.InputError, lambda _, it: it.run_with_iobinding(it.io_binding())),
    "an unknown binding": (fv.InputError, lambda _, it: it.io_binding().bind_cpu_input("z", X)),
    "a wrong binding": (fv.InputError, bound_to_a_wrong_shape),
    "another device": (
        fv.UnsupportedError,
        lambda engine, _: engine.OrtValue.ortvalue_from_numpy(X, "cuda"),
    ),
}


@pytest.mark.parametrize(("kind", "mistake"), MISTAKES.values(), ids=MISTAKES)
def test_an_error_is_both_foveals_and_onnx_runtimes(content, kind, mistake):
    with pytest.raises(Exception) as theirs:
        mistake(onnxruntime, onnxruntime.InferenceSession(content))
    with pytest.raises(kind) as ours:
        mistake(stand_in, stand_in.InferenceSession(content))
    expected = getattr(stand_in.capi._pybind_state, theirs.typename, theirs.type)
    assert isinstance(pickle.loads(pickle.dumps(ours.value)), expected)
