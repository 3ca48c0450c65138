"""What a change of state costs a jitted function, and what such a function keeps."""

import dataclasses
import gc
import inspect
import logging
import pickle
import threading
import time
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cache.starts import EXPECTED, MODEL, X, assert_right, dense_model, new_start
from formats.onnx_builder import Builder
from operator_checks import assert_close, assert_same, sample

import foveal as fv
from foveal import cv, nn
from foveal.graph.trace.region import Region
from foveal.runtime.api.jit import Jitted
from foveal.runtime.capture.signature_cache import SignatureCache
from foveal.runtime.compile.program import Program

FRAME = sample((150, 200), "uint8")
LEVELS = [0.25, 0.5, 0.75, 1.25, 1.5, 0.25, 2.5]


def counter(monkeypatch, owner, name):
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or method(*args))
    return calls


@pytest.fixture
def plans(monkeypatch):
    return counter(monkeypatch, Program, "__init__")


@pytest.fixture
def recordings(monkeypatch):
    return counter(monkeypatch, SignatureCache, "record")


@pytest.fixture
def python_calls(monkeypatch):
    """Those that native code has not replayed."""
    return counter(monkeypatch, Jitted, "_signature_of")


def test_a_float_argument_becomes_an_input(backend, plans, recordings):
    function = fv.jit(lambda x, gain, *, shift: x * gain + shift)
    for level in LEVELS:
        assert_close(function(X, level, shift=-level), X * level - level)
    assert len(plans) == len(recordings) == 2


def test_a_captured_float_becomes_an_input(backend, plans, recordings):
    function = fv.jit(lambda x: cv.threshold(x, level))
    for each in LEVELS:
        level = each * 100
        for _ in range(3):
            assert_same(function(FRAME), (level < FRAME) * np.uint8(255))
    assert len(plans) == len(recordings) == 2


def test_a_float_of_a_direct_call_becomes_an_input(plans):
    nn.multiply.forget_programs()
    for level in [*LEVELS, -0.0, 1e300, np.nan]:
        with np.errstate(over="ignore"):
            assert_same(nn.multiply(X, level), X * level)
    assert len(plans) == 2


def test_python_that_computes_with_a_float_runs_again_but_compiles_no_more(plans):
    def blend(x, alpha):
        return x * (1 - alpha) if alpha < 1 else x + [alpha] * 96

    function = fv.jit(blend)
    for level in LEVELS * 2:
        assert_close(function(X, level), blend(X, level), "float32")
    assert len(plans) == 4


def test_a_float_within_a_new_object_compiles_no_more(plans):
    @dataclasses.dataclass
    class Settings:
        gain: float

    function = fv.jit(lambda x, settings: x * settings.gain)
    for level in LEVELS:
        assert_same(function(X, Settings(level)), X * level)
    assert len(plans) == 2


def test_a_float_that_is_compiled_in_has_a_program_for_each_value(plans):
    function = fv.jit(lambda x, high: nn.clip(x, 0, high))
    for level in LEVELS * 2:
        assert_same(function(X, level), X.clip(0, level))
    assert len(plans) == len(set(LEVELS))


def test_a_clock_is_read_at_each_call(plans, caplog):
    start = time.perf_counter()
    function = fv.jit(lambda x: x + (time.perf_counter() - start))
    with caplog.at_level(logging.DEBUG, "foveal.jit"):
        times = [function(np.zeros(1)).item() for _ in range(5)]
    assert times == sorted(set(times)) and len(plans) == 2
    assert "time.perf_counter" in caplog.text


@pytest.mark.parametrize(("rows", "programs"), [(4, 2), (150, 1)])
def test_a_captured_array_is_read_where_it_lies(backend, plans, recordings, rows, programs):
    frame, background = FRAME[:rows], np.zeros_like(FRAME[:rows])
    function = fv.jit(lambda x: cv.subtract(x, background))
    for step in range(8):
        background += 3
        background = background + 1 if step > 4 else background
        assert_same(function(frame), frame - np.minimum(frame, background))
    assert len(plans) == len(recordings) == programs


def test_a_captured_array_on_a_device_is_read_where_it_lies(opencl, recordings):
    total = fv.to_device(X, "opencl")
    function = fv.jit(lambda x: x + total)
    nn.add(total, X * 0, out=total)
    recordings.clear()
    for step in (1, 2, 3):
        for x in (X, fv.to_device(X, "opencl")):
            assert_close(np.asarray(function(x)), X + X * step)
        nn.add(total, X, out=total)
    assert len(recordings) == 2


def test_a_converted_array_is_not_remembered():
    matrix = np.array([[1.0, 0, 0], [0, 1, 0]])
    function = fv.jit(lambda x: cv.warp_affine(x, matrix))
    for shift in range(5):
        matrix[0, 2] = shift
        for _ in range(3):
            assert_same(function(FRAME)[:, shift:], FRAME[:, : 200 - shift])


class Detector:
    def __init__(self):
        self.level, self.background = 99.5, FRAME[::-1].copy()

    @fv.jit
    def moved(self, frame):
        return cv.threshold(cv.absdiff(frame, self.background), self.level)

    def expected(self, frame):
        return (abs(frame.astype(int) - self.background) > self.level) * np.uint8(255)


def test_native_code_replays_a_method_for_as_long_as_its_guards_pass(python_calls):
    detectors = [Detector(), Detector()]
    for step in range(4):
        detectors[0].level += 10
        detectors[1].background = detectors[1].background + 1
        for each in detectors * 4:
            assert_same(each.moved(FRAME), each.expected(FRAME))
        python_calls.clear()
        for each in detectors:
            each.background[step] = 0
            assert_same(each.moved(FRAME), each.expected(FRAME))
        assert not python_calls


@pytest.mark.parametrize("through", ["a name", "a view", "a list", "a quantized tensor"])
@pytest.mark.parametrize("outputs", [2, 96])
def test_weights_are_taken_once_for_all_shapes(recordings, through, outputs):
    def layer(x):
        match through:
            case "a name":
                return nn.dense(x, weights)
            case "a view":
                return nn.dense(x, weights.T.transpose())
            case "a list":
                return sum(nn.dense(x, each) for each in [weights])
        return nn.dense(x, nn.dequantize(fv.Quantized(weights, 1)))

    weights = sample((outputs, 96), "int8")
    weights = weights if "quantized" in through else weights.astype("f4")
    function, first = fv.jit(layer), X @ weights.T
    function(X)
    weights[:] = 1
    for rows in (2, 1, 2):
        np.testing.assert_allclose(function(X[:rows]), first[:rows], atol=1e-2)
    assert len(recordings) == 1
    weights = weights.copy()
    for rows in (2, 1):
        np.testing.assert_allclose(function(X[:rows]), X[:rows] @ weights.T, atol=1e-2)
    assert len(function.programs(X)[0].inputs) == 1


def test_weights_that_are_replaced_often_are_packed_no_more(plans):
    function = fv.jit(lambda x: nn.dense(x, weights))
    for seed in range(6):
        weights = sample((4, 96), seed=seed)
        assert_right(function(X), expected := X @ weights.T)
    assert len(plans) == 4
    weights[:] = 0
    assert_right(function(X), expected)
    assert_right(function(X[:1]), expected[:1])


def test_a_number_that_an_operator_takes_in_another_way():
    function = fv.jit(lambda x, level: (cv.canny(x, level, level), x.astype("f4") ** level))
    for level in (1.5, 2.0, 3.0, np.inf, 2.5):
        edges, powers = function(FRAME, level)
        assert_same(edges, cv.canny(FRAME, level, level))
        assert_close(powers, FRAME.astype("f4") ** level)


def test_a_direct_call_reads_an_array_like_as_it_is_now():
    class Table:
        def __array__(self, dtype=None, copy=None):
            return values

    table = Table()
    for values in (X, X + 1, X + 2):
        assert_same(nn.add(X, table), X + values)


def test_a_function_in_a_class_that_is_no_method(plans):
    class Filters:
        double = fv.jit(lambda x: x * 2)

    for x in [X + 1, X + 2]:
        assert_same(Filters.double(x), x * 2)
    assert len(plans) == 1


def test_a_bound_method_pickles_and_has_a_signature():
    method = pickle.loads(pickle.dumps(Detector().moved))
    assert_same(method(FRAME), Detector().expected(FRAME))
    assert list(inspect.signature(method).parameters) == ["frame"]


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_model_may_be_replaced_and_its_input_may_change(request, is_cached):
    if is_cached:
        request.getfixturevalue("entry_folder")
    other, expected = dense_model(1)
    model, offset = fv.load(MODEL), np.zeros_like(X)
    function = fv.jit(lambda x, gain: model(x * gain + offset))
    assert_right(function(X, 1.0))
    plans = request.getfixturevalue("plans")
    for gain in (0.5, 0.25, 0.0):
        offset[:] = X * (1 - gain)
        assert_right(function(X, gain))
    assert len(plans) == 1
    model = fv.load(other)
    assert_right(function(X, 0.0), expected)


@pytest.mark.parametrize("is_cached", [False, True])
def test_an_array_that_decides_a_model_s_shapes_stays_a_constant(request, is_cached):
    if is_cached:
        request.getfixturevalue("entry_folder")
    g, shape = Builder(), np.int64([2, 96])
    model = fv.load(g.finish(g("Reshape", g.input(X), g.input(shape)))[0])
    function = fv.jit(lambda x: model(x, shape))
    for rows in (2, 4, 8, 2):
        shape[:] = rows, -1
        assert_same(function(X), X.reshape(rows, -1))


@pytest.mark.usefixtures("entry_folder")
def test_a_model_is_not_traced_for_each_value_of_a_captured_input(monkeypatch):
    g, state = Builder(), X.copy()
    model = fv.load(g.finish(g("Add", g.input(X), g.input(state)))[0])
    function, traces = fv.jit(lambda x: model(x, state * 2)), counter(monkeypatch, Region, "trace")
    for step in range(5):
        state += 1
        if step == 2:
            traces.clear()
        assert_close(function(X), X + state * 2)
    assert not traces


def test_a_function_that_takes_a_lock_may_be_called_under_it():
    lock, is_waiting = threading.RLock(), threading.Event()

    @fv.jit
    def function(x):
        is_waiting.set()
        with lock:
            return x + 1

    function(X)
    is_waiting.clear()
    with ThreadPoolExecutor(1) as pool:
        with lock:
            other = pool.submit(function, X)
            is_waiting.wait()
            assert_same(function(X), X + 1)
        assert_same(other.result(), X + 1)


def test_threads_with_floats_and_instances_of_their_own():
    scale = fv.jit(lambda x, gain: x * gain - (gain + 1))

    def work(seed):
        detector = Detector()
        for level in np.random.default_rng(seed).integers(0, 8, 40).tolist():
            detector.level = level * 20.5
            assert_same(detector.moved(FRAME), detector.expected(FRAME))
            assert_close(scale(X, level / 4), X * (level / 4) - (level / 4 + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.usefixtures("entry_folder")
def test_a_warm_start_follows_the_same_changes():
    def run(levels):
        model = fv.load(MODEL)
        function = fv.jit(lambda x: model(x) * level)
        for level in levels:
            assert_right(function(X), EXPECTED * level)

    with new_start():
        run([1.5, 2.5, 3.5])
    with new_start() as done:
        run([1.5, 4.5, 5.5])
    assert "plan" not in done
    with new_start():
        run([2.5, 1.5])


@pytest.mark.parametrize("is_nested", [False, True])
def test_an_operator_of_one_s_own_follows_its_state(backend, is_nested):
    settings = {"gain": 1, "column": 0}
    shifted = cv.stencil(lambda w: w[0, settings["column"]] // settings["gain"])
    function = fv.jit(lambda x: shifted(x)) if is_nested else shifted
    for gain, column in [(1, 0), (2, 0), (2, 1), (1, 0)]:
        settings.update(gain=gain, column=column)
        for rows in (8, 9, 8, 8):
            assert_same(function(FRAME[:rows])[:, :-1], FRAME[:rows, column:][:, :199] // gain)


def test_an_operator_of_one_s_own_must_be_pure():
    counts = iter(range(1, 99))
    with pytest.raises(fv.InputError, match="something else each time"):
        cv.pointwise(lambda x: x + next(counts))(FRAME)


def test_a_changing_float_beside_an_operator_of_one_s_own_compiles_no_more(plans):
    halved = cv.pointwise(lambda x: x // 2)
    function = fv.jit(lambda x, gain: halved(x) * (gain + 1))
    for level in LEVELS:
        assert_close(function(FRAME, level), FRAME // 2 * (level + 1), "float32")
    assert len(plans) == 2


def test_a_list_or_dict_that_is_an_argument_cannot_be_changed():
    def count(x, state):
        state["calls"] += 1
        return x * state["calls"]

    with pytest.raises(fv.InputError, match="cannot be changed inside jit"):
        fv.jit(count)(X, {"calls": 0})


def test_only_a_call_that_runs_stores_its_tensors():
    detector = Detector()
    before = detector.background

    @fv.jit
    def update(frame, fails):
        detector.background = cv.absdiff(frame, frame)
        return 1 / (not fails)

    update.explain(FRAME, False)
    with pytest.raises(ZeroDivisionError):
        update(FRAME, True)
    assert detector.background is before
    assert update(FRAME, False) == 1
    assert_same(detector.background, FRAME * 0)


KINDS = {
    "plain": lambda kind: dataclasses.dataclass(kind, eq=False),
    "dataclass": dataclasses.dataclass,
    "frozen": dataclasses.dataclass(frozen=True),
    "slots": dataclasses.dataclass(slots=True, weakref_slot=True),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_method_lets_go_of_its_instance_and_all_that_it_holds(kind):
    @KINDS[kind]
    class Layer:
        weights: np.ndarray
        offset: np.ndarray
        callbacks: list

        def helper(self, x):
            return x + self.offset

        @fv.jit
        def apply(self, x):
            return self.callbacks[0](nn.dense(x, self.weights))

    gc.disable()
    try:
        for seed in range(3):
            layer = Layer(sample((4, 96), seed=seed), sample((1024, 2, 4), seed=seed), [])
            layer.weights.flags.writeable = False
            layer.callbacks.append(layer.helper)
            for _ in range(4):
                assert_right(layer.apply(X), X @ layer.weights.T + layer.offset)
            held = [weakref.ref(each) for each in (layer, layer.offset, layer.weights)]
            layer.callbacks.clear()
            del layer
            assert held[0]() is held[1]() is None
        gc.collect()
        assert held[2]() is None
    finally:
        gc.enable()


def test_instances_that_cannot_be_told_by_identity():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        gain: int
        apply = fv.jit(lambda self, x: x * self.gain)

    @dataclasses.dataclass(frozen=True)
    class Hashed:
        gain: int
        apply = fv.jit(lambda self, x: x * self.gain)

    class Named(typing.NamedTuple):
        gain: np.ndarray
        apply = fv.jit(lambda self, x: x * self.gain)

    for gain in (2, 2, 2, 2, 3, 4, 2):
        for kind, given in (Slotted, gain), (Hashed, gain), (Named, np.float32([gain])):
            assert_same(kind(given).apply(X), X * gain)


def test_an_argument_that_is_compared_by_identity():
    default, other = Detector(), Detector()
    function = fv.jit(lambda x, first, second: x + (first is default) + 2 * (first is second))
    for first, second in [(other, default), (default, other), (other, other), (default, default)]:
        assert_same(function(X, first, second), function.__wrapped__(X, first, second))
