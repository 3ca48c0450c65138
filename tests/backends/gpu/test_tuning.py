"""Times are scripted, so that these tests do not depend on the machine's speed."""

import dataclasses
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx.parser
import pytest

import foveal as fv
from foveal.backends import records
from foveal.backends.gpu import templates
from foveal.backends.gpu.launch import default_of
from foveal.backends.opencl.executable import OpenClExecutable
from foveal.backends.registry import open_backend
from foveal.cli import main
from foveal.ir.stmt import Kernel, Store
from foveal.runtime.compile import auto

RANDOM = np.random.default_rng(0)
X, WEIGHTS = (RANDOM.standard_normal(shape, np.float32) for shape in [(16, 8), (8, 32)])


@pytest.fixture(autouse=True)
def cache(opencl, tmp_path, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE_DIR", str(tmp_path))
    open_backend.cache_clear()
    yield tmp_path
    open_backend.cache_clear()


def as_in_a_new_process():
    records._opened.clear()
    open_backend.cache_clear()


def product(backends="opencl"):
    return fv.jit(lambda x: x @ WEIGHTS, backends=backends, fallback=False)


def source_of(function):
    return function.explain(X).kernels[0].source


@pytest.fixture
def default_is_slow(monkeypatch):
    slow = source_of(product())

    def scripted(executable, inputs, outputs):
        [(_, schedule)] = executable.segment.steps
        return [1.0 if each.source == slow else 0.5 for each in schedule.launches]

    monkeypatch.setattr(OpenClExecutable, "time_kernels", scripted)
    return slow


def test_the_winner_is_used_at_once_and_wherever_its_file_is_copied(
    default_is_slow, cache, monkeypatch
):
    function = product()
    tuning = fv.tune(function, X, level="rapid")
    assert (tuning.improved, len(tuning.trials), tuning.remaining) == (1, 3, 0)
    assert source_of(function) != default_is_slow
    np.testing.assert_allclose(function(X), X @ WEIGHTS, atol=1e-5)

    monkeypatch.setenv("FOVEAL_CACHE_DIR", str(cache / "elsewhere"))
    as_in_a_new_process()
    assert source_of(product()) == default_is_slow
    (cache / "elsewhere").mkdir()
    (cache / "tuning").rename(cache / "elsewhere/tuning")
    as_in_a_new_process()
    assert source_of(product()) == source_of(function)


def test_a_budget_stops_it_and_the_next_call_goes_on(default_is_slow):
    seen = []
    tuning = fv.tune(
        product(), X, level="rapid", seconds=1e-9, progress=lambda t: seen.append(t.remaining)
    )
    assert len(tuning.trials) == 1 and seen == [2]
    assert [len(fv.tune(product(), X, level="rapid").trials) for _ in range(2)] == [2, 0]


@dataclasses.dataclass(frozen=True)
class NotC:
    dialect: object

    def render(self, kernel):
        return dataclasses.replace(self.dialect.render(kernel), name="x", text="not C")


def test_a_candidate_that_is_wrong_or_does_not_build_cannot_win(default_is_slow, monkeypatch):
    offered = templates.gemm_candidates

    def sabotaged(*arguments):
        right = default_of(offered(*arguments))
        result = right.kernel.written[0]
        last = max(n for n, each in enumerate(right.kernel.body) if isinstance(each, Store))
        assert right.kernel.body[last].tensor is result
        forgetful = dataclasses.replace(right, kernel=Kernel(right.kernel.body[:last]))
        broken = SimpleNamespace(launch_in=lambda dialect: right.launch_in(NotC(dialect)))
        return {"right": lambda: right, "forgetful": lambda: forgetful, "broken": lambda: broken}

    monkeypatch.setattr(templates, "gemm_candidates", sabotaged)
    function = product()
    wrong, unbuilt = (trial.fault for trial in fv.tune(function, X).trials)
    assert "wrong" in wrong and "could not build" in unbuilt
    assert source_of(function) == default_is_slow


def test_the_first_format_stays_readable(tmp_path):
    path = tmp_path / "device.json"
    path.write_text(
        '{"format": 1, "entries": {"k_0/8": {"choice": "b", "tried": ["b"], "new": 1}}}'
    )
    records.Records(path).add("k_1/8", {"choice": "c"})
    assert records.Records(path).entries == {
        "k_0/8": {"choice": "b", "tried": ["b"], "new": 1},
        "k_1/8": {"choice": "c"},
    }


@pytest.mark.parametrize("contents", ['{"format": 1, "entr', "[]", '{"format": 2}'])
def test_a_file_that_cannot_be_read_is_passed_over(contents, default_is_slow):
    path = open_backend("opencl", 1).tuning_file
    path.parent.mkdir()
    path.write_text(contents)
    as_in_a_new_process()
    with pytest.warns(UserWarning, match="passed over"):
        assert source_of(product()) == default_is_slow
    if "2" in contents:
        with pytest.raises(fv.FovealError, match="later release"):
            fv.tune(product(), X, seconds=1e-9)
        assert path.read_text() == contents
    else:
        fv.tune(product(), X, seconds=1e-9)
        assert len(json.loads(path.read_text())["entries"]) == 1


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (product("cpu"), {}, "nothing to tune"),
        (product(), {"level": "slow"}, "'rapid', 'normal', 'exhaustive'"),
        (product(), {"seconds": 0}, "above zero"),
        (abs, {}, "a model or a jitted function"),
    ],
)
def test_wrong_arguments(subject, options, message):
    with pytest.raises(fv.InputError, match=message):
        fv.tune(subject, X, **options)


def test_the_command(cache, capsys):
    graph = "(float[16, N] x, float[8, 32] w) => (float[16, 32] y) { y = MatMul(x, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> graph {graph}')
    onnx.save(model, path := cache / "product.onnx")
    for flags, status in [([], 1), (["--shape", "16,8", "--seconds", "1e-9"], 0)]:
        with pytest.raises(SystemExit) as ending:
            main(["tune", str(path), "--level", "rapid", *flags])
        assert ending.value.code == status
    output = capsys.readouterr()
    assert "give its --shape" in output.err
    assert (
        str(next(cache.glob("tuning/*.json"))) in output.out and "2 candidates left" in output.out
    )


@pytest.mark.parametrize("winner", auto.CANDIDATES)
def test_auto_times_once_and_remembers_the_winner(winner, monkeypatch):
    timed, measure = [], auto._seconds_per_call

    def scripted(program, *arguments):
        timed.append(program.plan.kernels[0].backend)
        return 0 if timed[-1] == winner else measure(program, *arguments)

    monkeypatch.setattr(auto, "_seconds_per_call", scripted)
    for _ in range(2):
        function = product("auto")
        np.testing.assert_allclose(function(X), X @ WEIGHTS, atol=1e-5)
        assert function.explain(X).kernels[0].backend == winner
        assert timed == list(auto.CANDIDATES)
        as_in_a_new_process()


def test_auto_without_a_driver_takes_the_cpu_in_silence(shared, cache, monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(cache))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    path = shared / "models/face_detection_short_range.tflite"
    plan = f"foveal.load({str(path)!r}, backends='auto').explain()"
    script = f"import foveal; print({plan}.kernels[0].backend)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("cpu\n", "")
