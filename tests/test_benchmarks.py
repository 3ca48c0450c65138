import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cache import starts

import foveal as fv
from benchmarks.cases import Case, Origin
from benchmarks.operators import suite as sweep
from benchmarks.operators.nodes import Call, Node
from benchmarks.operators.operands import SIZES
from benchmarks.records import Record
from benchmarks.report import Row, format_table
from benchmarks.workload import Workload
from foveal.formats import onnx, tflite

MODEL = "models/mobilenet_v1_0.25_224_1_default_1.tflite"


def benchmark(*arguments, suite="networks", module="benchmarks"):
    command = [sys.executable, "-m", module, suite, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def table_in(text):
    rows = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in row] for row in rows]


def test_ratios_are_to_the_fastest_rival():
    timings = [{"us": 1, "a": 8, "b": 9}, {"us": 4, "b": 2}, {"us": 1}]
    text = format_table([Row("case", 1, ["us"], ["a", "b"], seconds) for seconds in timings])
    ratios = [(row[0], row[-1]) for row in table_in(text)[2:]]
    assert ratios == [
        ("case", "8.00x"),
        ("case", "0.50x"),
        ("case", "-"),
        ("**Geometric mean**", "2.00x"),
    ]


def test_wrong_results_do_not_pass_the_check(shared, tmp_path):
    workload = Workload(Case(MODEL, Origin.SHARED), shared / MODEL, tmp_path)
    [(name, right)] = workload.reference_outputs().items()
    assert workload.error({name: right}, {name: right}) == 0
    for wrong in (right * 1.001, right * np.nan, right[:, 1:]):
        assert not workload.error({name: wrong}, {name: right}) <= workload.tolerance


def test_model_is_timed_against_the_rivals_that_read_it(shared):
    done = benchmark(shared / MODEL, "--threads", 1, "--rounds", 1)
    assert done.returncode == 0, done.stderr
    heading, _, row, *_ = table_in(done.stdout)
    cells = dict(zip(heading, row, strict=True))
    assert cells["Foveal cpu"].endswith("s") and cells["LiteRT"].endswith("s")
    assert cells["ONNX Runtime"] == "-" and "ONNX Runtime reads only .onnx" in done.stdout


def test_missing_exports_come_with_the_command_that_makes_them(shared, tmp_path):
    done = benchmark("--shared", shared, "--exports", tmp_path)
    assert done.returncode == 1 and f"-m benchmarks.export {tmp_path}" in done.stderr


def test_an_unknown_name_is_answered_with_those_there_are():
    done = benchmark("alexnet")
    assert done.returncode == 1 and "resnet18, batch 10" in done.stderr


def test_memory_is_measured_for_a_model_picked_by_name(shared):
    done = benchmark("face_det", "--shared", shared, "--threads", 1, suite="memory")
    assert done.returncode == 0, done.stderr
    peaks = {row[0]: int(row[3].removesuffix(" MiB")) for row in table_in(done.stdout)[2:]}
    assert peaks["Foveal"] > 0 and peaks["LiteRT"] > 0


def test_start_up_is_recorded_cold_and_warm_without_local_paths(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(starts.MODEL)
    file = tmp_path / "new folder" / "startup.json"
    done = benchmark(path, "--rounds", 1, "--record", file, "--threads", 1, suite="startup")
    assert done.returncode == 0, done.stderr
    record = Record.read(file)
    assert record.command.endswith("-m benchmarks startup model.onnx --rounds 1 --threads 1")
    assert list(record.versions) == ["ONNX Runtime"] and str(tmp_path) not in file.read_text()
    timed = {title: set(row.seconds) for title, (row,) in record.tables.items()}
    assert timed == {f"{state} start": {"Foveal cpu", "ONNX Runtime"} for state in ("Cold", "Warm")}


OPERATORS = {
    "ONNX": onnx.CONVERTERS.names,
    "TFLite": tflite.CONVERTERS.names,
    "fv.nn": [name for name, each in vars(fv.nn).items() if callable(each) and name[0].islower()],
}


@pytest.mark.parametrize("table", sweep.SWEEPS, ids=lambda table: table.name)
def test_every_operator_has_a_case_in_the_sweep_or_a_reason(table):
    cases = list(table.cases(SIZES["small"]))
    assert len({case.name for case in cases}) == len(cases)
    named = {word for case in cases for word in case.name.replace(":", " ").split()}
    excused = set(" ".join(table.untimed.values()).split())
    operators = {name.removeprefix("custom ") for name in OPERATORS[table.name]}
    assert operators - named - excused == set(), "add them to benchmarks/operators"
    assert named & excused == set()


def test_the_sweep_times_each_interface_with_the_worst_case_first(tmp_path):
    words, file = ("softplus", "TFLite ADD_N"), tmp_path / "operators.json"
    done = benchmark(*words, "--size", "small", "--record", file, suite="operators")
    assert done.returncode == 0, done.stderr
    *tables, summary = Record.read(file).tables.values()
    timed = [row.seconds.keys() - row.rivals for row, *_ in tables]
    assert timed == [{"fv.load", "Drop-in"}] * 2 + [{"fv.jit", "Direct call"}]
    worst = [min(map(row.ratio, row.own)) for row in tables[0]]
    assert len(worst) == 2 and worst[0] <= worst[1] * 1.01 and len(summary.cells) == 7


def test_the_sweep_notes_a_wrong_or_refused_case_and_goes_on(monkeypatch):
    def family(size, draw):
        x = draw.normal(4)
        yield Call("relu", Node("Relu", x), x)
        yield Call("abs: wrong", Node("Relu", x), x)
        yield Call("sum: refused", Node("Relu", x), x, 5)

    monkeypatch.setattr(sweep, "SWEEPS", [sweep.SWEEPS[-1]._replace(families=[family])])
    arguments = argparse.Namespace(words=[], size="small", threads=[1], rounds=1, backend=["cpu"])
    wrong, refused, right = sweep.run(arguments)["fv.nn operators, small"]
    assert wrong.has_failed and "differs" in wrong.notes[0] and wrong.ratio() is None
    assert refused.has_failed and "out of range" in refused.notes[0] and not right.has_failed


def test_the_gpu_suites_record_into_any_folder(opencl, shared, tmp_path):
    model, file = shared / "models/vww_96_int8.tflite", tmp_path / "gpu.json"
    done = benchmark(model, f"--record={file}", suite="quantized", module="benchmarks.gpu")
    assert done.returncode == 0, done.stderr
    (row,) = Record.read(file).tables["Quantized models"]
    assert row.ratio() and row.details["Error"] == "0" and str(tmp_path) not in file.read_text()
