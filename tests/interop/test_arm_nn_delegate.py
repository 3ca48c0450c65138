"""The options of Arm NN's delegate do their jobs on Foveal."""

import json

import numpy as np
import pytest
from cache.starts import new_start
from formats.tflite_models import Sketch, options
from interop.signatures import X, two_signatures

import foveal as fv
from foveal.backends.records import TUNING_VARIABLE
from foveal.backends.registry import open_backend
from foveal.interop import litert as ours

WEIGHTS = np.random.default_rng(0).standard_normal((32, 4), np.float32)


def dense():
    sketch = Sketch()
    inputs = [sketch.input(X), sketch.constant(WEIGHTS)]
    sketch.operator("FULLY_CONNECTED", inputs, options("FullyConnected"))
    return sketch.content()


def result_with(settings):
    delegate = ours.load_delegate("libarmnnDelegate.so", settings)
    interpreter = ours.Interpreter(model_content=dense(), experimental_delegates=[delegate])
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, X)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.parametrize(
    ("name", "backend_used"), [("CpuAcc,CpuRef", "cpu"), ("CpuRef", "reference")]
)
def test_arm_nn_delegate_chooses_back_ends(name, backend_used):
    settings = {"backends": name, "logging-severity": "info", "number-of-threads": 1}
    delegate = ours.load_delegate("libarmnnDelegate.so", settings)
    interpreter = ours.Interpreter(
        model_content=two_signatures(), experimental_delegates=[delegate]
    )
    interpreter.allocate_tensors()
    assert {kernel.backend for kernel in interpreter.model.explain(X).kernels} == {backend_used}


@pytest.mark.parametrize(
    ("library", "settings"),
    [
        ("libedgetpu.so.1", {}),
        ("libarmnnDelegate.so", {"backends": "NpuAcc"}),
        ("libarmnnDelegate.so", {"serialize-to-dot": "graph.dot"}),
        ("libarmnnDelegate.so", {"debug-data": True}),
        ("libarmnnDelegate.so", {"reduce-fp32-to-fp16": "perhaps"}),
        ("libarmnnDelegate.so", {"gpu-tuning-level": 4}),
        ("libarmnnDelegate.so", {"save-cached-network": 1}),
    ],
)
def test_other_delegates_and_options_are_refused(library, settings):
    with pytest.raises(ValueError, match="|".join(["edgetpu", "NpuAcc", *settings])):
        ours.load_delegate(library, settings)


@pytest.mark.parametrize(("switch", "precision"), [(True, "float16"), ("0", "float32")])
def test_float16_is_foveals_precision(opencl, switch, precision):
    result = result_with({"backends": "GpuAcc", "reduce-fp32-to-fp16": switch, "debug-data": 0})
    expected = fv.load(dense(), backends=opencl, precision=precision)(X)
    np.testing.assert_array_equal(result, expected, strict=True)
    assert np.allclose(result, X @ WEIGHTS.T, atol=1e-5) == (precision == "float32")


@pytest.mark.filterwarnings("error")
def test_a_cached_network_is_saved_and_then_used(tmp_path):
    settings = {"backends": "CpuAcc", "cached-network-filepath": tmp_path / "network.bin"}
    with pytest.warns(UserWarning, match="does not exist"):
        expected = result_with(settings)
    result_with(settings | {"save-cached-network": "true"})
    with new_start() as done:
        np.testing.assert_array_equal(result_with(settings), expected)
    assert "lower" in done and "compile" not in done


@pytest.mark.filterwarnings("error")
def test_tuning_fills_its_file_for_later_runs(opencl, tmp_path, monkeypatch, request):
    monkeypatch.setenv(TUNING_VARIABLE, "")
    request.addfinalizer(open_backend.cache_clear)
    settings = {"backends": "GpuAcc", "gpu-tuning-file": (path := tmp_path / "tuned.json")}
    result = result_with(settings | {"gpu-tuning-level": 1})
    np.testing.assert_allclose(result, X @ WEIGHTS.T, atol=1e-5)
    tuned = json.loads(path.read_text())
    (entry,) = tuned["entries"].values()

    def source_if_chosen(label, path):
        entry["choice"] = label
        path.write_text(json.dumps(tuned))
        ours.load_delegate("libarmnnDelegate.so", {"gpu-tuning-file": path})
        return fv.load(dense(), backends=opencl).explain().kernels[0].source

    sources = {source_if_chosen(x, tmp_path / f"{n}.json") for n, x in enumerate(entry["tried"])}
    assert len(sources) > 1


def test_tuning_without_a_gpu_warns():
    with pytest.warns(UserWarning, match="nothing is tuned"):
        result_with({"backends": "CpuAcc", "gpu-tuning-level": 2})
