"""What a second start is spared, and that it never takes what was made for something else."""

import gc
import io
import json
import pickle
import sys

import numpy as np
import onnx
import pytest
from cache.starts import (
    EXPECTED,
    MODEL,
    X,
    assert_right,
    dense_model,
    new_start,
    output_of,
    start_python,
)
from formats.onnx_builder import Builder

import foveal as fv
from foveal.backends.records import tuning_records
from foveal.cache import keys
from foveal.core import progress
from foveal.graph.fingerprint import _own_name
from foveal.ops.definition import Operator
from foveal.runtime.store import MOST_STORED

pytestmark = pytest.mark.usefixtures("entry_folder")

ON_BOTH = pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)
EVERYTHING = {"trace", "lower", "compile"}

START = """
import json, sys, numpy as np, foveal as fv
result = fv.load(sys.argv[1], backends=sys.argv[2], threads=2)(np.load(sys.argv[3]))
print(json.dumps([result.tolist(), list(sys.modules)]))
"""
COMPILER = ("onnx", "tflite", "rich", "foveal.graph", "foveal.ir", "foveal.ops.nn", "foveal.cv")


@ON_BOTH
def test_a_new_process_with_another_hash_seed_imports_nothing_of_the_compiler(backend, tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(MODEL)
    np.save(x := tmp_path / "x.npy", X)
    (cold, _), (warm, modules) = (
        json.loads(output_of(start_python(START, model, backend, x, PYTHONHASHSEED=seed)))
        for seed in (1, 2)
    )
    assert_right(cold)
    assert warm == cold
    assert not [name for name in modules if name.startswith(COMPILER)]


@ON_BOTH
def test_a_stored_model_can_still_do_all_that_needs_its_graph(backend, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(MODEL)
    (cold := fv.load(path)).compile()
    with new_start(backend) as done:
        (warm := fv.load(path)).compile()
        assert_right(warm(X))
        assert_right(pickle.loads(pickle.dumps(warm))(X))
    assert not done
    path.write_bytes(b"It is the model as it was loaded that counts.")
    assert (warm.inputs, warm.outputs) == (cold.inputs, cold.outputs)
    assert str(warm.explain()) == str(cold.explain())
    assert [k.operators for k in warm.profile().kernels] == [
        k.operators for k in cold.explain().kernels
    ]
    assert_right(fv.jit(lambda x: warm(x) + 1)(X), EXPECTED + 1)
    assert_right(np.asarray(warm(fv.to_device(X, backend))))


def test_quantization_and_state_come_back(shared):
    def three_runs():
        model = fv.load(shared / "models/trained_lstm_int8.tflite")
        x = np.random.default_rng(0).integers(-128, 127, model.inputs[0].shape, np.int8)
        results = [model(x), model(x)]
        model.reset_state()
        return model.inputs, model.outputs, np.array([*results, model(x)]).tolist()

    cold = three_runs()
    with new_start() as done:
        assert three_runs() == cold
    assert not done


def test_outputs_that_no_kernel_writes_come_back():
    g = Builder()
    x = g.input(X)
    y = g("Neg", x)
    others = g("Reshape", y, [4, 48]), g("Identity", x), g("Size", x), g("Shape", x, start=2)
    content, expected = g.finish(y, *others)
    fv.load(content)(X)
    with new_start() as done:
        for result, wanted in zip(fv.load(content)(X), expected, strict=True):
            np.testing.assert_array_equal(result, wanted, strict=True)
            assert result.flags.writeable and not np.shares_memory(result, X)
    assert not done


def test_other_weights_in_the_same_file_are_noticed(tmp_path):
    for seed in (0, 1):
        content, expected = dense_model(seed)
        (tmp_path / "model.onnx").write_bytes(content)
        assert_right(fv.load(tmp_path / "model.onnx")(X), expected)


def test_other_external_weights_are_noticed(tmp_path):
    path, files = tmp_path / "model.onnx", set()
    for seed, needed in [(0, EVERYTHING), (1, {"trace", "lower"}), (0, set())]:
        content, expected = dense_model(seed)
        (tmp_path / "weights").unlink(missing_ok=True)
        outside = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
        onnx.save(onnx.load_from_string(content), path, **outside)
        files.add(path.read_bytes())
        with new_start() as done:
            assert_right(fv.load(path)(X), expected)
        assert done == needed
    assert len(files) == 1


@pytest.mark.parametrize(
    "options", [{"threads": 5}, {"precision": "float16"}, {"limits": fv.Limits(nodes=99)}], ids=str
)
def test_other_options_have_programs_of_their_own(options):
    fv.load(MODEL)(X)
    with new_start() as done:
        fv.load(MODEL, **options)(X)
    assert {"trace", "lower"} <= done


def test_a_stored_model_is_still_held_to_the_limits():
    fv.load(MODEL)(X)
    with pytest.raises(fv.FovealError, match="over the limit"):
        fv.load(MODEL, limits=fv.Limits(nodes=1))


def test_any_change_to_foveal_is_noticed(tmp_path, monkeypatch):
    stamps = []
    for number, text in enumerate(["a = 1", "a = 2", "a = 1"]):
        (package := tmp_path / f"release {number}" / "inner").mkdir(parents=True)
        (package / "module.py").write_text(text)
        monkeypatch.setattr(keys, "PACKAGE", package.parent)
        with new_start() as done:
            assert_right(fv.load(MODEL)(X))
        stamps.append(done)
    assert stamps == [EVERYTHING, EVERYTHING, set()]


def test_auto_starts_warm_once_it_has_chosen(opencl):
    fv.load(MODEL, backends="auto")(X)
    with new_start() as done:
        assert_right(fv.load(MODEL, backends="auto")(X))
    assert not done


def test_tuning_outdates_a_stored_program(opencl):
    model = fv.load(MODEL, backends=opencl)
    model.compile()
    tuning_records(model.explain().kernels[0].device).add("a site", {"choice": "a candidate"})
    with new_start(opencl) as done:
        fv.load(MODEL).compile()
    assert "lower" in done


@pytest.mark.parametrize("compiles_first", [False, True])
def test_what_was_planned_before_tuning_is_not_stored_as_tuned(opencl, compiles_first):
    [program] = (model := fv.load(MODEL, backends=opencl)).programs()
    if compiles_first:
        program.compile()
    tuning_records(program.plan.kernels[0].device).add("a site", {"choice": "a candidate"})
    assert_right(model(X))
    with new_start(opencl) as done:
        fv.load(MODEL).compile()
    assert "lower" in done


def test_a_model_runs_the_same_kernels_with_the_cache_as_without():
    content, _ = dense_model(free_axes=[0])

    def source_after(*batches):
        model = fv.load(content)
        for batch in batches:
            assert_right(model(x := X[:1].repeat(batch, 0)), EXPECTED[:1].repeat(batch, 0))
        return model.explain(x).kernels[0].source

    general, special = source_after(2, 30), source_after(30)
    assert general != special
    with new_start() as done:
        assert (source_after(2, 30), source_after(30)) == (general, special)
        source_after(2, 30, 77)
    assert "compile" not in done


@pytest.mark.parametrize("kind", ["model", "function", "direct call"])
def test_the_disk_levels_off_over_200_widths(kind, entry_folder):
    model, function = fv.load(dense_model(free_axes=[0])[0]), fv.jit(lambda x: x * 2 + 1)
    call = {
        "model": lambda n: model(np.ones((n, 96), np.float32)),
        "function": lambda n: function(np.ones((3, n), np.float32)),
        "direct call": lambda n: fv.cv.box_blur(np.ones((3, n), np.uint8)),
    }[kind]
    listings = []
    for widths in (range(2, 2 + 2 * MOST_STORED), range(2 + 2 * MOST_STORED, 202)):
        for width in widths:
            call(width)
        listings.append(set(entry_folder.iterdir()))
    assert listings[0] == listings[1]


SQUARE = np.float32([[1, 2], [3, 4]])
IMAGE = np.random.default_rng(0).integers(0, 256, (20, 30), np.uint8)


@ON_BOTH
def test_a_jitted_function_is_not_lowered_again(backend):
    def function(x):
        return fv.cv.box_blur(x) // 3

    with new_start(backend):
        expected = fv.jit(function)(IMAGE)
    with new_start(backend) as done:
        np.testing.assert_array_equal(fv.jit(function)(IMAGE), expected)
    assert not done


def test_a_stored_function_still_works_in_place():
    def function(x):
        return fv.cv.threshold(x, 99)

    expected, x = fv.jit(function)(IMAGE), IMAGE.copy()
    with new_start() as done:
        [program] = fv.jit(function).programs(x)
        assert program._can_write(x, [x])
        np.testing.assert_array_equal(program.run_into([x], [x])[0], expected)
    assert not done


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


def test_a_direct_call_finds_its_kernel_compiled():
    with new_start() as done:
        fv.cv.median_blur(IMAGE, 3)
    assert "compile" in done
    with new_start() as done:
        fv.cv.median_blur(IMAGE[1:, 2:], 3)
    assert done == {"lower"}


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_cold_start_shows_its_progress_on_a_terminal(is_terminal, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_UNSEEN", 0)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setenv("TERM", "xterm")
    screen.isatty = lambda: is_terminal
    fv.jit(lambda x: fv.nn.softmax(x @ X.T))(X)
    assert ("Compiling" in screen.getvalue()) == is_terminal == bool(screen.getvalue())
