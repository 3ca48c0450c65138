"""Branches, loops and shapes that values decide, from the cache and against ONNX Runtime."""

import gc
import weakref

import numpy as np
import pytest
from cache.starts import new_start, replace_contents, warm_process
from formats.onnx_builder import Builder
from formats.test_onnx_control import BRANCHES, X, assert_agrees, loop, parsed
from formats.test_tflite_control import counting_to
from formats.tflite_models import litert, outputs_of

import foveal as fv

pytestmark = pytest.mark.usefixtures("entry_folder")

SCAN = """
g (float[2] h, float[2, N] a) => (float[2] last, float[P, Q] all) {
  last, all = Scan(h, a) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
    scan_output_axes = [-1],
    body = b (float[2] s, float[2] p) => (float[2] next, float[2] row) {
      next = Sub(p, s)
      row = Neg(next)
    }
  >
}"""
SEQUENCE = np.random.default_rng(0).random((2, 40), np.float32)
LOOP = loop(", int64 m, bool c", "m, c")


def nonzero():
    g = Builder()
    return g.finish(g("NonZero", g("Relu", g.input(X))))[0]


MODELS = {
    "branches": (parsed(BRANCHES), [X], [-X], [X * 10]),
    "a loop": (LOOP, (X, 3, True), (X, 50, True), (X, 0, True)),
    "a constant count": (loop("", 'm, ""', "m = Constant<value_int = 40>()"), [-np.abs(X)]),
    "a scan": (parsed(SCAN), (X[:, 0].copy(), SEQUENCE)),
    "a count": (nonzero(), [X], [np.abs(X)], [-np.abs(X)]),
}


@pytest.mark.parametrize("kind", MODELS)
def test_nothing_is_read_or_traced_again(kind):
    assert_agrees(*MODELS[kind])
    with new_start() as done:
        assert_agrees(*MODELS[kind])
    assert not done


def test_a_while_loop_of_tflite_is_not_traced_again():
    content, x = counting_to("the sum").content(), np.ones((3, 5), np.float32)
    for _ in range(2):
        with new_start() as done:
            np.testing.assert_equal(fv.load(content)(x), outputs_of(litert(content, x)))
    assert not done


def test_only_a_new_branch_is_traced_and_then_it_is_stored_too():
    content, *calls = MODELS["branches"]
    for count in (1, 2, 3):
        for is_new in (True, False):
            with new_start() as done:
                assert_agrees(content, *calls[:count])
            assert ("trace" in done) == is_new
    assert_agrees(content, *reversed(calls))


def test_any_one_entry_may_be_damaged(entry_folder):
    assert_agrees(LOOP, call := (X, 3, True))
    for path in list(entry_folder.iterdir()):
        whole = path.read_bytes()
        replace_contents(path, whole[1:])
        with new_start():
            assert_agrees(LOOP, call)
        replace_contents(path, whole)


def test_a_restored_model_explains_counts_iterations_and_is_freed_at_once():
    limits, call = fv.Limits(loop_iterations=4), list(map(np.asarray, (X, 3, True)))
    cold = assert_agrees(LOOP, call, limits=limits)
    with new_start() as done:
        warm = assert_agrees(LOOP, call, limits=limits)
        assert warm.shares(*call) == cold.shares(*call)
    assert not done
    with pytest.raises(fv.InputError, match=r"Loop.*over the limit of 4"):
        warm(X / 100, np.array(50), np.array(True))
    assert str(warm.explain(*call)) == str(cold.explain(*call))
    gc.disable()
    try:
        model = assert_agrees(LOOP, call, limits=limits)
        programs = [weakref.ref(a.sizes) for a in model._host_program().artifacts()]
        del model
        assert programs and not any(each() for each in programs)
    finally:
        gc.enable()


def test_device_arrays_need_no_tracing_either(opencl):
    for _ in range(2):
        with new_start() as done:
            result = fv.load(parsed(BRANCHES))(fv.to_device(-X))
    assert not done
    assert isinstance(result, fv.DeviceArray)
    np.testing.assert_array_equal(result, X.T)


VOICE = """
model, state = fv.load(sys.argv[1]), np.zeros((2, 1, 128), np.float32)
chunk = np.sin(np.arange(576, dtype=np.float32))[None]
result = model(chunk, model(chunk, state, np.array(16000))[1], np.array(16000))
"""


def test_a_new_process_runs_a_voice_detector_without_the_compiler(shared):
    assert not warm_process(VOICE, shared / "models/silero_vad.onnx")[1]
