"""The templates for recurrences, over changing lengths and batches."""

import dataclasses

import numpy as np
import pytest
from backends.gpu.device_profiles import ADRENO, MALI_G610, impose
from backends.recurrent_cases import assert_follows_onnx_runtime
from formats.onnx_models import declared, graph_model
from formats.test_onnx_control import X, assert_agrees, loop
from onnx import helper

import foveal as fv
from foveal.backends.cpu.target import runnable_instruction_sets
from foveal.backends.registry import open_backend
from foveal.core.dtypes import FLOAT32
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Dimension
from foveal.ir.recurrence import Previous, Recurrence
from foveal.ir.tensor import Tensor, stage
from foveal.runtime.options import current_options

BOTH = {"direction": "bidirectional"}
CHANGING = [(3, 2), (7, 5), (2, 9), (5, 1), (1, 3), (4, 37)]


def on(backend, **options):
    return {"backends": backend, "fallback": False, **options}


def test_a_running_sum_with_run_time_extents_is_numpys():
    steps, batch = Dimension((0, 99), 5), Dimension((1, 99), 5)
    terms, previous = (
        Tensor((steps, batch), FLOAT32),
        Previous((1, steps, batch, 1), FLOAT32, sources=()),
    )
    zero = stage((1, batch, 1), lambda _, b, __: terms[0, b] * 0)
    new = stage(previous.shape, lambda d, t, b, j: previous[d, t, b, j] + terms[steps - 1 - t, b])
    sums = Recurrence.of([previous], [zero], [new], collected=[new])
    given = np.arange(12, dtype=np.float32).reshape(4, 3)
    found = evaluate(sums, {terms: given}, {steps: 4, batch: 3})
    np.testing.assert_array_equal(found[0, :, 1:].T, given[::-1].cumsum(0))


@pytest.mark.parametrize(("kind", "width"), [("LSTM", 40), ("GRU", 19), ("RNN", 1)])
def test_changing_shapes(backend, kind, width):
    assert_follows_onnx_runtime(kind, width, CHANGING, **BOTH)


def test_weights_may_arrive_at_run_time(backend):
    assert_follows_onnx_runtime("GRU", 24, [(1, 1), (3, 1), (2, 6)], learns=True, **BOTH)


@pytest.mark.parametrize("threads", [1, 3])
def test_every_height_of_strip(threads):
    shapes = [(3, batch) for batch in (*range(2, 19), 33, 70)]
    assert_follows_onnx_runtime("LSTM", 52, shapes, options=on("cpu", threads=threads))


@pytest.mark.parametrize("instruction_set", [each.name for each in runnable_instruction_sets()])
def test_every_instruction_set(instruction_set):
    options = on(f"cpu:{instruction_set}", threads=1)
    assert_follows_onnx_runtime("GRU", 35, [(4, 11)], options=options, **BOTH)


@pytest.mark.usefixtures("opencl")
@pytest.mark.parametrize(("profile", "width"), [(ADRENO, 19), (MALI_G610, 300)])
def test_a_gpus_work_items_share_a_sequence(profile, width, monkeypatch):
    impose(profile, monkeypatch)
    assert_follows_onnx_runtime("LSTM", width, CHANGING[:2], options=on("opencl"), **BOTH)


@pytest.mark.usefixtures("opencl")
def test_a_state_may_overflow_local_memory(monkeypatch):
    cramped = dataclasses.replace(impose(ADRENO, monkeypatch), local_bytes=1024)
    backend = open_backend("opencl", current_options().thread_count)
    monkeypatch.setattr(backend, "capabilities", cramped)
    assert_follows_onnx_runtime("LSTM", 40, CHANGING[:1], options=on("opencl"), **BOTH)


def test_one_program_serves_empty_sequences_and_batches(backend):
    x, zeros = np.ones((3, 3, 5), np.float32), np.zeros((1, 8, 8), np.float32)
    content = graph_model(
        [helper.make_node("RNN", ["x", "w", "r"], ["y", "last"], hidden_size=8)],
        [declared("x", x, ["time", "batch", 5])],
        [helper.make_empty_tensor_value_info(name) for name in ("y", "last")],
        {"w": zeros[..., :5] + 0.1, "r": zeros},
    )
    model = fv.load(content.SerializeToString())
    for steps, batch in [(3, 3), (1, 1), (0, 2), (2, 0), (0, 0)]:
        y, last = model(x[:steps, :batch])
        np.testing.assert_allclose(y, np.full((steps, 1, batch, 8), np.tanh(0.5)), 1e-6)
        np.testing.assert_allclose(last, np.full((1, batch, 8), np.tanh(0.5) * bool(steps)), 1e-6)
    assert len(list(model._host_program().artifacts())) == 1


@pytest.mark.usefixtures("opencl")
def test_a_gpus_work_items_end_a_loop_together(monkeypatch):
    impose(ADRENO, monkeypatch)
    calls = [(X, 50, True), (X, 2, True), (X, 3, False)]
    assert_agrees(loop(", int64 m, bool c", "m, c"), *calls, **on("opencl"))
