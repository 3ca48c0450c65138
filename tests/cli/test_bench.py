import dataclasses
import json
import subprocess
import sys

import pytest
from cli.tool_models import residual_blocks

from foveal.cli.commands import bench
from foveal.tools.rivals import RIVALS
from foveal.tools.turns import turns

ONNX_RUNTIME, LITERT, _ = RIVALS
BRIEFLY = "--seconds", 0.01, "--threads", 1


@pytest.fixture
def model(tmp_path):
    return residual_blocks(tmp_path / "net.onnx", 1)


def test_each_step_has_its_own_time(foveal, model):
    status, lines, complaints = foveal("bench", model, *BRIEFLY)
    heading = next(number for number, line in enumerate(lines) if "first run" in line)
    *figures, engine = lines[heading + 1].split()
    assert (status, complaints, engine) == (0, [], "Foveal")
    assert lines[heading].split()[:2] == ["load", "compile"] and min(map(float, figures)) > 0


def test_every_rival_is_timed_or_accounted_for(foveal, model, monkeypatch):
    def fail(*_):
        raise RuntimeError("no such\noperator")

    absent = dataclasses.replace(ONNX_RUNTIME, name="Absent", package="not-installed")
    failing = dataclasses.replace(ONNX_RUNTIME, name="Failing", prepare=fail)
    monkeypatch.setattr(bench, "RIVALS", [ONNX_RUNTIME, LITERT, absent, failing])
    record = json.loads(*foveal("bench", model, "--rivals", "--json", *BRIEFLY).lines)
    own, rival = record["engines"]
    assert rival["engine"].startswith("ONNX Runtime ") and rival["difference"] < 1e-5
    assert rival["ratio"] == pytest.approx(rival["median_seconds"] / own["median_seconds"])
    assert own["fastest_seconds"] <= own["median_seconds"] <= own["p90_seconds"]
    assert record["left_out"] == {
        "LiteRT": "LiteRT reads only .tflite files",
        "Absent": "Absent is not installed: pip install not-installed",
        "Failing": "Failing cannot run it: no such operator",
    }


def test_it_says_whether_the_kernels_came_from_the_cache(in_new_process, model, tmp_path):
    def cache_state(*flags):
        settings = {"FOVEAL_CACHE_DIR": str(tmp_path / "cache"), "FOVEAL_CACHE_LIMIT": None}
        arguments = map(str, ["bench", model, "--json", *BRIEFLY, *flags])
        record = json.loads(*in_new_process(*arguments, **settings).lines)
        return record["cache"], record["kernels_compiled"] > 0

    assert cache_state() == ("cold", True)
    assert cache_state() == ("warm", False)
    assert cache_state("--cold") == ("cold", True)


def test_contenders_go_first_in_turn():
    order = [name for name, _ in turns({"a": int, "b": int}, rounds=2, burst=0)]
    assert order == ["a", "b", "b", "a"]


def test_the_command_imports_no_rival():
    code = "import sys, foveal.cli.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "foveal.tools.rivals" in modules
    assert not {"onnxruntime", "ai_edge_litert", "openvino"} & {*modules}


@pytest.mark.parametrize("seconds", ["0", "nan", "inf"])
def test_the_time_must_be_positive(foveal, model, seconds):
    assert foveal("bench", model, "--seconds", seconds).status == 2
