"""Jitted functions and direct calls: what must still run, and that nothing stale is taken."""

import gc

import numpy as np
import pytest
from cache.starts import EXPECTED, MODEL, X, assert_right, dense_model, new_start, warm_process
from formats.onnx_builder import Builder

import foveal as fv
from foveal.graph.fingerprint import _own_name
from foveal.ops.definition import Operator
from foveal.runtime.capture.trees import leaves_of, map_leaves

pytestmark = pytest.mark.usefixtures("entry_folder")

ON_BOTH = pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)

SQUARE = np.float32([[1, 2], [3, 4]])
IMAGE = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)


@ON_BOTH
def test_a_jitted_function_is_traced_but_not_planned_again(backend):
    def function(x):
        return fv.cv.box_blur(x) // 3

    with new_start(backend):
        expected = fv.jit(function)(IMAGE)
    with new_start(backend) as done:
        np.testing.assert_array_equal(fv.jit(function)(IMAGE), expected)
    assert done == {"trace"}


def test_a_stored_function_still_works_in_place():
    def function(x):
        return fv.cv.threshold(x, 99)

    expected, x = fv.jit(function)(IMAGE), IMAGE.copy()
    with new_start() as done:
        (jitted := fv.jit(function))(x)
        program = jitted._latest.held()[0].program.ready
        assert program.wiring.aliases == {(0, 1)}
        np.testing.assert_array_equal(program.run_into([x], [x])[0], expected)
    assert done == {"trace"}


@pytest.mark.parametrize(
    "one, other",
    [
        (lambda x: x + X, lambda x: x + X[::-1]),
        (lambda x: x[:, :2] + SQUARE, lambda x: x[:, :2] + SQUARE.T),
        (lambda x: x - x * x, lambda x: x * x - x),
        (lambda x: x[:, 0:4], lambda x: x[:, 1:5]),
        (lambda x: 1 / (abs(x) * 0.0), lambda x: 1 / (abs(x) * -0.0)),
        (lambda x: x.astype("i2"), lambda x: x.astype("f2")),
        (lambda x: (x + 1, x + 2), lambda x: (x + 2, x + 1)),
    ],
)
def test_functions_that_differ_a_little_are_told_apart(one, other):
    for function in (one, other):
        with np.errstate(divide="ignore"):
            np.testing.assert_array_equal(fv.jit(function)(X), function(X), strict=True)


def test_a_read_only_array_may_hold_something_else_for_the_next_function():
    addend = SQUARE.copy()
    for _ in range(2):
        addend += 1
        addend.flags.writeable = False
        np.testing.assert_array_equal(fv.jit(lambda x: x + addend)(SQUARE), SQUARE + addend)  # noqa: B023
        addend.flags.writeable = True


def test_a_users_operator_is_never_known_by_its_name():
    for step in (1, 2):

        @fv.cv.pointwise
        def shifted(sample, step=step):
            return sample // step

        np.testing.assert_array_equal(fv.jit(lambda x: shifted(x))(IMAGE), IMAGE // step)


def test_all_of_foveals_own_operators_can_be_stored():
    fv.cv, fv.nn, fv.load(MODEL)
    operators = [each for each in gc.get_objects() if type(each) is Operator]
    own = [each for each in operators if each.definition.__module__.startswith("foveal.ops.nn")]
    assert len({_own_name(each, each.definition.__module__, each.name) for each in own}) > 100


def test_a_direct_call_of_another_size_finds_its_program():
    with new_start() as done:
        fv.cv.median_blur(IMAGE, 3)
    assert "compile" in done
    with new_start() as done:
        fv.cv.median_blur(IMAGE[1:, 2:], 3)
    assert done == {"trace"}


CODES = fv.Quantized(IMAGE, 0.5, 3)

CALLS = {
    "a tuple": lambda: fv.cv.sobel(IMAGE),
    "a list": lambda: fv.cv.gaussian_pyramid(IMAGE, 2),
    "codes": lambda: fv.nn.add(CODES, CODES, scale=0.75, zero_point=7),
    "corners": lambda: fv.cv.fast_corners(IMAGE, 20, limit=5),
    "a named tuple of lists": lambda: fv.cv.min_max_location(IMAGE // 64, limit=3),
}


def comparable(results):
    def plain(leaf):
        is_codes = isinstance(leaf, fv.Quantized)
        array = leaf.codes if is_codes else leaf
        return str((array.dtype, array.tolist(), is_codes and leaf.quantization))

    return type(results), leaves_of(map_leaves(results, plain))


@pytest.mark.parametrize("kind", CALLS)
def test_a_direct_call_is_neither_traced_nor_lowered_again(kind):
    with fv.options(backends="reference"):
        expected = comparable(CALLS[kind]())
    for is_cold in (True, False):
        with new_start() as done:
            assert comparable(CALLS[kind]()) == expected
        assert bool(done) == is_cold


def test_a_restored_direct_call_takes_device_arrays_and_out_and_explains_itself(opencl):
    for _ in range(2):
        with new_start(opencl) as done:
            out = fv.to_device(np.zeros_like(IMAGE))
            assert fv.cv.bitwise_not(fv.to_device(IMAGE), out=out) is out
            np.testing.assert_array_equal(out, ~IMAGE)
    assert not done
    with fv.options(backends=opencl):
        assert fv.cv.bitwise_not.explain(out).kernels[0].operators == ("bitwise_not",)


def test_direct_calls_that_differ_a_little_are_told_apart():
    square = X[:, :2]
    calls = [
        (lambda: fv.nn.sum(square, 0), square.sum(0)),
        (lambda: fv.nn.sum(square, 1), square.sum(1)),
        (lambda: fv.nn.max(square, 1), square.max(1)),
        (lambda: fv.nn.max(square.astype("i2"), 1), square.astype("i2").max(1)),
        (lambda: fv.nn.subtract(square, 2), square - 2),
        (lambda: fv.nn.subtract(square, 3), square - 3),
        (lambda: fv.nn.subtract(3, square), 3 - square),
        (lambda: fv.nn.dequantize(fv.Quantized(IMAGE, 0.5)), IMAGE * np.float32(0.5)),
        (lambda: fv.nn.dequantize(fv.Quantized(IMAGE, 0.5000001)), IMAGE * np.float32(0.5000001)),
    ]
    for call, expected in calls:
        with new_start():
            np.testing.assert_array_equal(call(), expected, strict=True)


AROUND_A_MODEL = """
model = fv.load(sys.argv[1])
function = fv.jit(lambda x: model(x * 2) + 1)
result = function(np.load(sys.argv[2]) / 2), fv.nn.relu(np.float32([-1, 2]))
"""


def test_a_new_process_does_not_read_the_model_in_a_function(tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(MODEL)
    np.save(x := tmp_path / "x.npy", X)
    (result, rectified), compiler = warm_process(AROUND_A_MODEL, model, x)
    assert_right(result, EXPECTED + 1)
    assert rectified == [0, 2]
    assert not {"onnx", "foveal.graph.passes"} & set(compiler)


def test_a_change_to_a_model_or_around_it_is_noticed():
    first, second = (dense_model(seed)[0] for seed in (0, 1))
    functions = [
        lambda f, g, x: f(x),
        lambda f, g, x: g(x),
        lambda f, g, x: f(-x),
        lambda f, g, x: (g(x), f(x))[1] - 1,
        lambda f, g, x: f(g(x)),
        lambda f, g, x: g(y := f(x) * 0.5) + f(y) + y,
    ]

    def around(function):
        f, g = fv.load(first), fv.load(second)
        return lambda x: function(f, g, x)

    for function in functions:
        with fv.options(backends="reference"):
            expected = around(function)(X)
        for _ in range(2):
            with new_start() as done:
                np.testing.assert_allclose(fv.jit(around(function))(X), expected, 1e-3, 1e-3)
        assert done <= {"trace"}


def test_a_model_fuses_with_its_function_as_it_does_without_the_cache(monkeypatch):
    def plan():
        model = fv.load(MODEL)
        function = fv.jit(lambda x: model(y := model(x + 1) * 2) + y)
        function(X)
        return str(function.explain(X))

    cold, warm = plan(), plan()
    monkeypatch.setenv("FOVEAL_CACHE_LIMIT", "0")
    assert cold == warm == plan()


def test_constants_that_go_into_a_model_or_come_out_of_it_still_decide_shapes():
    g = Builder()
    tiling = g.finish(g("Tile", g.input(X[0]), g.input(np.int64([2]))))[0]
    g = Builder()
    measuring = g.finish(g("Shape", g.input(X), end=1))[0]

    def tiled(count):
        tile, rows = fv.load(tiling), fv.load(measuring)
        return fv.jit(lambda x: tile(x[0], np.int64([count]) if count else rows(x)))(X)

    for count in (1, 3, None) * 2:
        with new_start():
            np.testing.assert_array_equal(tiled(count), np.tile(X[0], count or len(X)))


def test_a_method_saves_its_programs(tmp_path):
    class Scaler:
        @fv.jit
        def scaled(self, x):
            return x * 3

    scaler = Scaler()
    scaler.scaled.save_programs(example := tmp_path / "of the example", X)
    scaler.scaled.save_programs(so_far := tmp_path / "of the calls so far")
    assert example.read_bytes() == so_far.read_bytes()
    np.testing.assert_array_equal(fv.jit(lambda x: x * 3, programs=example)(X), X * 3)
