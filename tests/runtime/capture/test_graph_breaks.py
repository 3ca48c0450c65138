"""Models that cannot join a jitted function's graph, against the same calls outside `jit`."""

import numpy as np
import pytest
from cache.starts import new_start
from formats.test_loop_kernels import CELL, floats, scan
from formats.test_onnx_control import BRANCHES, X, loop, parsed

import foveal as fv
from foveal.graph.graph import constant
from foveal.graph.trace.network import Layer, Network, Variable
from foveal.graph.trace.traced import Traced
from foveal.runtime.capture import signature_cache
from foveal.runtime.compile import program
from foveal.runtime.options import current_options

POSITIVES = parsed("""
g (float[N] x) => (float[M] y) {
  zero = Constant<value_float = 0.0>()
  is_positive = Greater(x, zero)
  y = Compress(x, is_positive)
}""")


def accumulator(like=X):
    spec = fv.TensorSpec("x", like.shape, like.dtype)
    add = Layer("add", ("x", "total"), ("y",), lambda x, total: (Traced(x) + total).value)
    state = {"total": Variable(constant(np.zeros_like(like)), "y")}
    return fv.Model(Network({"x": spec}, [("y", spec)], [add], {}, state), current_options())


def assert_acts_as_outside(make, *calls):
    """`make` gives a function, with models of its own."""
    plain, jitted = make(), fv.jit(make())
    for call in calls:
        np.testing.assert_allclose(jitted(*call), plain(*call), 1e-5, 1e-6, strict=True)
    return jitted


def test_state_advances_with_each_call_of_the_model(backend):
    def make():
        model = accumulator()
        return lambda x: model(model(x * 2) - x) + x

    assert_acts_as_outside(make, [X], [X], [-X * 3], [X])


def test_later_calls_skip_the_python_and_still_follow_what_it_reads(monkeypatch):
    model, offset = accumulator(), np.zeros_like(X)
    function, total = fv.jit(lambda x: model(x + offset) - offset), 0
    for step in range(6):
        offset[...] = step
        total += X + offset
        np.testing.assert_array_equal(function(X), total - offset)
    monkeypatch.setattr(signature_cache, "Recording", None)
    np.testing.assert_array_equal(function(X), total + X)


@pytest.mark.parametrize(
    "effect", [lambda model: model.reset_state(), lambda model: model(np.ones((2, 3), np.float32))]
)
def test_the_function_may_itself_change_the_state(effect):
    def make():
        model = accumulator()

        def function(x):
            first = model(x)
            effect(model)
            return first + model(x * 3)

        return function

    assert_acts_as_outside(make, [X], [X], [X], [-X])


def test_looking_at_a_function_leaves_the_state_alone(tmp_path):
    model = accumulator()
    function = fv.jit(lambda x: abs(model(-x)))
    operators = [kernel.operators for kernel in function.explain(X).kernels]
    assert operators == [("negative",), ("model",), ("abs",)]
    function.profile(X)
    function.save_programs(tmp_path / "programs", X)
    np.testing.assert_array_equal(model(X), X)


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_a_list_that_overflows_does_not_repeat_the_model(earlier_calls):
    ends, speckles = np.zeros((2, 256, 256), np.int16)
    ends[0, :2], speckles[2::2, ::2] = (-1, 1), 9
    model = accumulator(ends)
    function = fv.jit(lambda x: fv.cv.min_max_location(model(x)))
    for _ in range(earlier_calls):
        function(ends)
    total = ends * earlier_calls + speckles
    np.testing.assert_equal(tuple(function(speckles)), tuple(fv.cv.min_max_location(total)))
    np.testing.assert_array_equal(model(ends), total + ends)


def test_branches_and_conditions_follow_the_data(backend):
    def make():
        branches, repeat = fv.load(parsed(BRANCHES)), fv.load(loop(", int64 m, bool c", "m, c"))
        return lambda x, m: branches(repeat(x, m, np.array(True))[0] / 50) + 1

    assert_acts_as_outside(make, *[(x, np.int64(m)) for x in (X, -X) for m in (0, 2, 50)])


def test_an_error_that_the_function_catches_is_not_remembered():
    def make():
        model = fv.load(loop(", int64 m, bool c", "m, c"), limits=fv.Limits(loop_iterations=4))

        def function(x, most):
            try:
                return model(x, most, np.array(True))[0]
            except fv.InputError:
                return -x

        return function

    assert_acts_as_outside(make, (X / 100, np.int64(50)), (X / 100, np.int64(3)))


def test_new_counts_and_shapes_soon_compile_nothing(monkeypatch):
    model = fv.load(POSITIVES)
    function = fv.jit(lambda x: fv.nn.tanh(model(x - 0.5)))

    def check(size, offset):
        x = floats(size) + np.float32(offset)
        np.testing.assert_allclose(function(x), np.tanh(x[x > 0.5] - 0.5), 1e-5, strict=True)

    for size in (10, 20, 31):
        check(size, 0.5)
    monkeypatch.setattr(program.Program, "__init__", None)
    for size, offset in [(40, 0.5), (99, 0.5), (99, 0.5), (99, 0.5), (99, 0.1), (99, 0.9)]:
        check(size, offset)


@pytest.mark.usefixtures("entry_folder")
def test_a_warm_start_does_not_trace_the_model():
    def run():
        model = fv.load(parsed(BRANCHES))
        return fv.jit(lambda x: model(-x) + 1)(X)

    cold = run()
    with new_start() as done:
        np.testing.assert_array_equal(run(), cold)
    assert done == {"trace"}  # Of the function's own Python.


def test_a_model_before_a_break_runs_once():
    def make():
        cell, total = fv.load(scan(CELL)), accumulator(floats(2, 12))

        def function(h, x):
            last, rows = cell(h, x, floats(12, 12))
            return total(last) + rows

        return function

    calls = [(floats(2, 12), floats(length, 2, 12)) for length in (40, 3, 77)]
    plan = assert_acts_as_outside(make, *calls).explain(*calls[0])
    assert [kernel.operators for kernel in plan.kernels].count(("loop",)) == 1


def test_arrays_stay_on_their_device(opencl):
    model = accumulator()
    function = fv.jit(lambda x: model(x + 1) * 2)
    for count in (1, 2):
        result = function(fv.to_device(X))
        assert isinstance(result, fv.DeviceArray)
        np.testing.assert_array_equal(result, (X + 1) * 2 * count)


def test_a_trained_lstm_keeps_its_cell(shared):
    def make():
        model = fv.load(shared / "models" / "trained_lstm.tflite")
        return lambda image: model(image[None].astype(np.float32) / 255)[0]

    images = np.random.default_rng(0).integers(0, 255, (3, 1, 28, 28), np.uint8)
    assert_acts_as_outside(make, *images)


@pytest.mark.parametrize("is_rate_known", [False, True])
def test_a_voice_detector(shared, is_rate_known):
    def make():
        model, state = fv.load(shared / "models" / "silero_vad.onnx"), floats(2, 1, 128)
        return lambda x, rate: model(x[None], state, np.array(16000) if is_rate_known else rate)[1]

    assert_acts_as_outside(make, *[(floats(576) / n, np.array(16000)) for n in (1, 9)])
