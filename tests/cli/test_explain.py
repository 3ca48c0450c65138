import itertools
import json

import numpy as np
import onnx
import pytest
from cli.tool_models import make_reference_refuse, residual_blocks, save
from onnx.helper import make_node

import foveal as fv
from foveal.backends.reference import ReferenceBackend
from foveal.tools.explanation import Vertex, explain
from foveal.tools.page import lanes_of


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return residual_blocks(tmp_path / "net.onnx", 1)


def test_the_plan_is_the_one_that_python_prints(foveal, model):
    plan = fv.load(model).explain()
    assert foveal("explain", model) == (0, str(plan).splitlines(), [])
    assert foveal("explain", model, "--source", 2).lines == plan.kernels[1].source.splitlines()
    assert "the plan has 3" in foveal("explain", model, "--source", 4).complaints[0]


def test_json_has_the_graph_of_fused_groups(foveal, model):
    record = json.loads(*foveal("explain", model, "--json").lines)
    graph = [(v["name"], [o["name"] for o in v["operators"]], v["reads"]) for v in record["graph"]]
    assert graph == [
        ("x", [], []),
        ("", ["dense", "relu"], [0]),
        ("", ["dense", "sigmoid"], [1]),
        ("", ["dense", "add"], [0, 2]),
        ("y", [], [3]),
    ]
    assert record["seconds"] is record["kernels"][0]["seconds"] is None


def test_a_profile_keeps_the_refusals(foveal, model, monkeypatch):
    make_reference_refuse(monkeypatch, "sigmoid", "no curves")
    lines = foveal("explain", model, "-c", "reference", "--profile", "--threads", 1).lines
    assert "GFLOP/s" in lines[0] and lines[-1] == "  sigmoid on reference: no curves"


def test_the_trace_lays_the_kernels_end_to_end_on_their_devices(foveal, model, monkeypatch):
    make_reference_refuse(monkeypatch, "sigmoid", "no curves")
    flags = "-c", "reference", "--threads", 1, "--trace", "t.json", "--html", "p.html", "--json"
    record = json.loads(*foveal("explain", model, *flags).lines)
    events = json.loads(model.with_name("t.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    starts, ends = ([e for e in events if e["ph"] == phase] for phase in "BE")
    for kernel, start, end in zip(record["kernels"], starts, ends, strict=True):
        assert start["name"] == " + ".join(kernel["operators"])
        assert tracks[start["tid"]] == tracks[end["tid"]] == "{backend} ({device})".format(**kernel)
        assert end["ts"] - start["ts"] == pytest.approx(kernel["seconds"] * 1e6)
    assert [e["ts"] for e in starts[1:]] == [e["ts"] for e in ends[:-1]] and len(tracks) == 2
    assert model.with_name("p.html").read_text("utf-8").startswith("<!DOCTYPE html>")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--html", "net.onnx"], "replace the input"),
        (["x.npy", "--trace", "x.npy"], "replace the input"),
        (["--html", "same", "--trace", "./same"], "two results"),
        (["--html", "x.npy/page.html", "-c", "reference"], "cannot write"),
    ],
)
def test_a_wrong_destination_loses_nothing(foveal, model, flags, cause):
    np.save("x.npy", np.ones((4, 16), np.float32))
    before = {path: path.read_bytes() for path in model.parent.iterdir()}
    status, lines, (complaint,) = foveal("explain", model, *flags)
    assert (status, lines) == (1, []) and cause in complaint
    assert {path: path.read_bytes() for path in model.parent.iterdir()} == before


def test_a_model_that_a_value_cuts_is_drawn_in_parts(tmp_path):
    nodes = [
        make_node("NonZero", ["x"], ["places"]),
        make_node("Cast", ["places"], ["floats"], to=1),
        make_node("Sqrt", ["floats"], ["y"]),
    ]
    model = fv.load(save(tmp_path / "cut.onnx", nodes), backends="reference")
    found = explain(model, np.eye(4, 16, dtype=np.float32))
    ends = [(vertex.kind, vertex.name) for vertex in found.graph if vertex.kind != "group"]
    assert (ends[0], ends[-1]) == (("input", "x"), ("output", "y")) and ("output", "") in ends
    assert [n for vertex in found.graph for n in vertex.kernels] == list(range(len(found.times)))
    assert all(found.times)


def test_a_back_end_that_times_no_kernel_still_has_a_total(model, monkeypatch):
    compile_segment = ReferenceBackend.compile
    monkeypatch.setattr(
        ReferenceBackend, "compile", lambda *given: compile_segment(*given).__call__
    )
    found = explain(fv.load(model, backends="reference"))
    assert found.times == [None] * 3 and found.profile.seconds > 0


@pytest.mark.parametrize("seed", range(5))
def test_no_edge_runs_through_another_vertex(seed):
    random = np.random.default_rng(seed)
    reads = [sorted(set(random.integers(0, row, 2))) if row else [] for row in range(60)]
    lanes = lanes_of([Vertex("group", "", "", each) for each in reads])
    for row, sources in enumerate(reads):
        for source, between in itertools.product(sources, range(row)):
            assert between <= source or lanes[between] != lanes[source]


@pytest.mark.parametrize("name", ["weights.bin", "programs.bin"])
def test_external_weights_and_saved_programs_are_not_replaced(foveal, model, name):
    onnx.save(
        onnx.load(model),
        model,
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    model.with_name("programs.bin").write_bytes(b"kernels")
    before = model.with_name(name).read_bytes()
    status, _, [complaint] = foveal("explain", model, "--programs", "programs.bin", "--html", name)
    assert status == 1 and "replace the input" in complaint
    assert model.with_name(name).read_bytes() == before
