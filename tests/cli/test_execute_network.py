"""The flags that come from Arm NN's ExecuteNetwork."""

import json
from pathlib import Path

import numpy as np
import pytest
from cli.small_files import records, save_model, small_files  # noqa: F401
from formats.tflite_models import litert, outputs_of

from foveal.backends.registry import open_backend

pytestmark = pytest.mark.usefixtures("small_files")

PRODUCT = "(float[16, 8] x, float[8, 32] w) => (float[16, 32] y) { y = MatMul(x, w) }"


@pytest.fixture
def execute(foveal, small_files):  # noqa: F811
    for name, text in {"1.txt": "1 2", "2.txt": "10 20", "3.txt": "1 2 3 4"}.items():
        Path(name).write_text(text)
    return lambda arguments: foveal("run", "-m", *arguments.split())


def test_every_value_is_printed(execute):
    status, lines, _ = execute("pair.onnx -c CpuRef -c CpuAcc -d 2.txt,1.txt")
    assert status == 0 and lines[:2] == ["less: 9.0 18.0", "more: 11.0 22.0"]
    assert lines[-2].startswith("Ran on    reference")


def test_names_order_the_files(execute):
    _, lines, _ = execute("pair.onnx -i b,a -d 2.txt,1.txt -o more,less -w m.txt,l.txt -N")
    assert lines[0].startswith("Input")
    assert Path("l.txt").read_text() == "less: -9.0 -18.0\n"
    assert Path("m.txt").read_text() == "more: 11.0 22.0\n"


def test_iterations_take_the_sets_of_files_in_turn(execute):
    _, lines, _ = execute("pair.onnx -d 1.txt,1.txt,2.txt,2.txt -I 3 -o more -w a.txt,b.txt")
    first, second = "more: 2.0 4.0", "more: 20.0 40.0"
    assert [line for line in lines if line.startswith("more")] == [first, second, first]
    assert [Path(name).read_text().strip() for name in ("a.txt", "b.txt")] == [first, second]
    assert "in 3 runs" in lines[-1]


def test_generated_data_takes_the_shapes_given(execute):
    [record] = records(execute("pair.onnx -s 5,2:5,2 --number-of-threads 1 --json"))
    assert np.shape(record["outputs"][0]["values"]) == (5, 2)
    assert "1 thread" in record["backends"][0]["device"]


def test_quantized_ends_agree_with_litert(execute, shared):
    model = shared / "models/kws_ref_model.tflite"
    values = np.random.default_rng(0).normal(0, 3, (1, 49, 10, 1))
    codes = np.clip(np.rint(values / 0.5847029) + 83, -128, 127).astype(np.int8)
    np.savetxt("values.txt", values.ravel())
    np.savetxt("codes.txt", codes.ravel(), "%d")
    [expected] = outputs_of(litert(model.read_bytes(), codes))
    as_codes, as_values = (
        np.array(execute(f"{model} -c CpuRef {flags}").lines[0].split()[1:], float)
        for flags in ("-d codes.txt", "-d values.txt -q -l")
    )
    np.testing.assert_allclose(as_codes, expected[0], atol=12)  # Rounding adds up over layers.
    np.testing.assert_allclose(as_values, (as_codes + 128) / 256)


def test_half_precision_is_asked_for(execute):
    save_model(
        "product.onnx", PRODUCT.replace("y = MatMul(x, w)", "h = MatMul(x, w) y = Softmax(h)")
    )
    full, half = (
        np.array(records(execute(f"product.onnx --json {flag}"))[0]["outputs"][0]["values"])
        for flag in ("", "--fp16-turbo-mode")
    )
    assert 0 < np.abs(full - half).max() < 1e-2


@pytest.mark.parametrize(("milliseconds", "status"), [(1e-9, 4), (1e9, 0), (0, 0)])
def test_threshold_time(execute, milliseconds, status):
    assert execute(f"vector.onnx -r {milliseconds}").status == status


def test_layers_and_kernels(execute):
    save_model("two.onnx", "(float[2] x) => (float[2] y) { h = Neg(x) y = Mul(h, h) }")
    [record] = records(execute("two.onnx -d 1.txt -p -e --json"))
    assert [(e["name"], e["values"]) for e in record["layers"]] == [("h", [-1, -2]), ("y", [1, 4])]
    assert [len(kernel["operators"]) for kernel in record["kernels"]] == [2]
    _, lines, _ = execute("two.onnx -d 1.txt -p -e")
    assert lines[0].endswith("float32[2]: -1.0 -2.0") and any("In all" in line for line in lines)


def test_tuning_goes_to_the_file_named_and_spares_any_other(execute, opencl):
    save_model("product.onnx", PRODUCT)
    Path("arm.csv").write_text("gemm_mm;1;2;3")
    flags = "product.onnx -N -c GpuAcc --tuning-level 1 --tuning-path"
    try:
        assert execute(f"{flags} tuned.json").status == 0
        assert json.loads(Path("tuned.json").read_text())["entries"]
        status, _, complaints = execute(f"{flags} arm.csv")
    finally:
        open_backend.cache_clear()
    assert status == 1 and "holds something else" in complaints[-1]
    assert Path("arm.csv").read_text() == "gemm_mm;1;2;3"


def test_cached_network_is_saved_and_then_used(execute):
    flags = "-N --cached-network-filepath kernels.bin"
    assert execute(f"pair.onnx {flags} --save-cached-network").status == 0
    status, _, complaints = execute(f"pair.onnx {flags}")
    assert (status, complaints) == (0, [])
    status, _, [complaint] = execute(f"vector.onnx {flags}")
    assert status == 0 and "for another model" in complaint


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("pair.onnx -i a", "-i must name all the inputs: ['a', 'b']"),
        ("pair.onnx -o sum", "no output 'sum'; its outputs are ['less', 'more']"),
        ("pair.onnx -w one.txt", "-w names 1 file(s) for 2 outputs"),
        ("pair.onnx -d 1.txt,2.txt,3.txt", "the model has 2 input(s)"),
        ("pair.onnx -s 99999999999,2", "over the limit"),
        ("pair.onnx -s 1,3", "its shape cannot be [1, 3]"),
        ("pair.onnx -s 1,2:1,2 -d 1.txt,3.txt", "'3.txt' has 4 numbers"),
        ("pair.onnx --draw x.png", "--draw needs an image"),
        ("pair.onnx --save x.npy", "an .npy file holds one output"),
        ("pair.onnx --tuning-path absent.json", "--tuning-level makes it"),
    ],
)
def test_mistake_is_one_line(execute, arguments, cause):
    status, lines, [complaint] = execute(arguments)
    assert (status, lines) == (1, []) and cause in complaint


@pytest.mark.parametrize("arguments", ["", "means.onnx green.png -d 1.txt", "means.onnx . -I 2"])
def test_misuse_exits_with_2(foveal, arguments):
    assert foveal("run", *arguments.split()).status == 2


@pytest.mark.parametrize("flag", ["--tuning-path", "--shape"])
def test_an_overlong_value_is_one_line_of_error(foveal, flag):
    status, _, complaints = foveal("run", "vector.onnx", flag, "9" * 5000)
    assert status == 1 and len(complaints) == 1
