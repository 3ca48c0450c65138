import subprocess
import sys
from pathlib import Path

import numpy as np
from cache import starts

from benchmarks.cases import Case, Origin
from benchmarks.records import Record
from benchmarks.report import Row, format_table
from benchmarks.workload import Workload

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


def test_the_gpu_suites_record_into_any_folder(opencl, shared, tmp_path):
    model, file = shared / "models/vww_96_int8.tflite", tmp_path / "gpu.json"
    done = benchmark(model, f"--record={file}", suite="quantized", module="benchmarks.gpu")
    assert done.returncode == 0, done.stderr
    (row,) = Record.read(file).tables["Quantized models"]
    assert row.ratio() and row.details["Error"] == "0" and str(tmp_path) not in file.read_text()
