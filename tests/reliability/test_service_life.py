"""Threads, forks, signals, pickles and long runs."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from formats.onnx_models import declared, node_model
from formats.samples import floats
from formats.test_onnx_control import parsed
from formats.test_tflite_recurrent import lstm

import foveal as fv

X, WEIGHTS = floats(1, 4), floats(4, 3)

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux")


def run_alone(scenario, *arguments):
    """In a process of its own, since it forks, signals or measures the whole of one."""
    code = f"from reliability import scenarios; scenarios.{scenario}(*{arguments!r})"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-W", "ignore", "-c", code]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stderr


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(
        node_model("MatMul", X, WEIGHTS).SerializeToString()
    )
    return path


@on_linux
def test_forks_signals_and_scarce_cores():
    run_alone("on_the_cpu")


@on_linux
def test_opencl_leaves_the_process_as_it_was_and_refuses_a_forked_child(opencl):
    run_alone("on_opencl")


@on_linux
def test_memory_threads_and_files_level_off(path, monkeypatch):
    monkeypatch.delenv("FOVEAL_CACHE_LIMIT")
    monkeypatch.setenv("FOVEAL_CACHE_DIR", str(path.parent / "cache"))
    run_alone("growth", str(path))


@on_linux
def test_running_out_of_memory_is_an_error_that_the_process_survives(tmp_path):
    bodies = {"loading": "c = ConstantOfShape(s)  y = Add(c, x)", "running": "y = Expand(x, s)"}
    shape = "s = Constant<value_ints = [30000000, 4]>()"
    for name, body in bodies.items():
        text = f"g (float[1, 4] x) => (float[N, 4] y) {{ {shape} {body} }}"
        (tmp_path / name).write_bytes(parsed(text))
    run_alone("too_little_memory", *map(str, tmp_path.iterdir()))


def test_four_threads_share_a_model_from_its_first_call_and_keep_their_outputs(backend):
    source = node_model("MatMul", X, WEIGHTS)
    source.graph.input[0].CopyFrom(declared("x", X, ["n", 4]))
    model = fv.load(source.SerializeToString(), threads=2)
    batches = [floats(1 + number % 2, 4) * number for number in range(200)]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(model, batches))
    for result, batch in zip(results, batches, strict=True):
        np.testing.assert_allclose(result, batch @ WEIGHTS, rtol=1e-4, atol=1e-4)


def test_calls_of_a_model_with_state_take_turns():
    content, (x, *_) = lstm("float", ())
    shared, alone = (fv.load(content, backends="reference") for _ in range(2))
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(shared, [x] * 8))
    assert {each.tobytes() for each in results} == {alone(x).tobytes() for _ in range(8)}


def copied(thing):
    return pickle.loads(pickle.dumps(thing))


def test_a_model_pickles_as_its_path_and_options(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    model = fv.load(path.name, backends="reference")
    expected = model(X)
    monkeypatch.chdir("/")
    assert WEIGHTS.tobytes() not in pickle.dumps(model)
    np.testing.assert_array_equal(copied(model)(X), expected)
    assert copied(model).explain().kernels[0].backend == "reference"


def test_a_model_from_bytes_pickles_with_its_state():
    content, (first, second, *_) = lstm("float", ())
    model = fv.load(content, backends="reference")
    model(first)
    np.testing.assert_array_equal(copied(model)(second), model(second))


@fv.jit
def doubled(x):
    return x * 2


def halved(x):
    return x / 2


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    @fv.jit
    def scaled(self, x):
        return x * self.factor


def test_jitted_functions_pickle():
    assert copied(doubled) is doubled
    assert copied(fv.cv.sobel) is fv.cv.sobel
    function = copied(fv.jit(halved, backends="reference"))
    assert function.explain(X).kernels[0].backend == "reference"
    np.testing.assert_array_equal(function(X), X / 2)
    np.testing.assert_array_equal(copied(Scaler(3).scaled)(X), X * 3)
