"""What a second start is spared, and that it never takes what was made for something else."""

import io
import pickle
import sys
from contextlib import nullcontext

import numpy as np
import onnx
import pytest
from cache.starts import (
    EXPECTED,
    MODEL,
    STAGES,
    X,
    assert_right,
    dense_model,
    new_start,
    warm_process,
)
from formats.onnx_builder import Builder

import foveal as fv
from foveal.backends.cpu import compiling
from foveal.backends.records import tuning_records
from foveal.cache import keys
from foveal.core import progress
from foveal.runtime.persist.program_cache import MOST_STORED

pytestmark = pytest.mark.usefixtures("entry_folder")

ON_BOTH = pytest.mark.parametrize("backend", ["cpu", "opencl"], indirect=True)

START = """
model, x = fv.load(sys.argv[1], backends=sys.argv[2], threads=2), np.load(sys.argv[3])
result = model(x), np.asarray(model(fv.to_device(x, sys.argv[2])))
assert "rich" not in sys.modules
"""


@ON_BOTH
def test_a_new_process_with_another_hash_seed_imports_nothing_of_the_compiler(backend, tmp_path):
    (model := tmp_path / "model.onnx").write_bytes(MODEL)
    np.save(x := tmp_path / "x.npy", X)
    results, compiler = warm_process(START, model, backend, x)
    assert_right(results, [EXPECTED] * 2)
    assert not compiler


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
    for seed, needed in [(0, STAGES), (1, STAGES - {"lower", "compile"}), (0, {"read"})]:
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
    "options", [{"precision": "float16"}, {"limits": fv.Limits(nodes=99)}], ids=str
)
def test_other_options_have_programs_of_their_own(options):
    fv.load(MODEL)(X)
    with new_start() as done:
        fv.load(MODEL, **options)(X)
    assert {"trace", "plan"} <= done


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
    assert stamps == [STAGES, STAGES, set()]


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
        program.artifact()
    tuning_records(program.plan.kernels[0].device).add("a site", {"choice": "a candidate"})
    assert_right(model(X))
    with new_start(opencl) as done:
        fv.load(MODEL).compile()
    assert "lower" in done


@ON_BOTH
def test_a_warm_start_serves_any_shapes_in_any_order(backend):
    content, _ = dense_model(free_axes=[0])

    def run(*batches):
        model = fv.load(content)
        for batch in batches:
            assert_right(model(X[:1].repeat(batch, 0)), EXPECTED[:1].repeat(batch, 0))

    run(2)
    with new_start(backend) as done:
        run(77, 1, 30, 0, 2)
    assert not done


def test_a_shape_with_kernels_of_its_own_shares_the_stored_weights(entry_folder):
    content, _ = dense_model(free_axes=[0])

    def stored_weights():
        large = (path for path in entry_folder.iterdir() if path.stat().st_size == 96 * 96 * 4 + 36)
        return {path: path.stat().st_ino for path in large}

    (model := fv.load(content))(many := X[:1].repeat(30, 0))
    general, written = model.explain(many).kernels[0].source, stored_weights()
    model.compile(many)
    assert model.explain(many).kernels[0].source != general
    assert written and stored_weights() == written
    with new_start() as done:
        fv.load(content).compile(many)
    assert not done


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


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_cold_start_shows_its_progress_on_a_terminal(is_terminal, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_UNSEEN", 0)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setenv("TERM", "xterm")
    screen.isatty = lambda: is_terminal
    fv.jit(lambda x: fv.nn.softmax(x @ X.T))(X)
    assert ("Compiling" in screen.getvalue()) == is_terminal == bool(screen.getvalue())


def test_progress_counts_what_is_compiled_and_compiled_kernels_are_not_sent_out(monkeypatch):
    [program] = fv.jit(lambda x: fv.nn.softmax(x @ X.T + 0.125) @ X).programs(X)
    schedules, counted = [step.schedule for step in program.steps], []

    def compiled():
        return compiling.compile_bodies(schedules, schedules[0].launches[0].target, 1, len)

    def advance():
        counted.append(compiling._compiled.get(schedules[len(counted)]).uncompiled)

    monkeypatch.setattr(compiling, "progress", lambda *_: nullcontext(advance))
    bodies = compiled()
    assert counted == [[]] * len(schedules)
    counted.clear()
    monkeypatch.setattr(compiling.CompilerProcess, "submit", None)
    assert compiled() == bodies
