import sys
from pathlib import Path

import pytest
from cli.small_files import small_files  # noqa: F401

import foveal as fv

CATS = ("Egyptian cat", "tiger cat", "tabby cat")

pytestmark = pytest.mark.usefixtures("small_files")


def test_version(in_new_process):
    assert in_new_process("--version") == (0, [f"foveal {fv.__version__}"], [])


def test_demo_names_the_animal_the_place_and_the_time(foveal):
    status, lines, _ = foveal("demo")
    assert status == 0
    assert lines[0].endswith(CATS)
    assert lines[-2].startswith("Ran on    cpu (")
    assert "per run" in lines[-1] and "to compile" in lines[-1]


def test_demo_without_its_photo_says_what_to_install(foveal, monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage.data", None)
    status, _, [complaint] = foveal("demo")
    assert status == 1 and "pip install scikit-image" in complaint


@pytest.mark.parametrize(
    "model",
    [
        "mobilenet_v1_0.25_128_quant.tflite",
        "mobilenet_v1_0.25_224_1_default_1.tflite",
        "tf2_mobilenet_v2_1.0_224_ptq.tflite",
        "mobilenetv2_100_qdq_int8.onnx",
    ],
)
def test_defaults_find_the_cat(foveal, shared, model):
    photo, labels = shared / "images/chelsea.png", shared / "labels/imagenet_labels.txt"
    status, lines, complaints = foveal(
        "run", shared / "models" / model, photo, "--labels", labels, "-c", "reference"
    )
    assert (status, complaints) == (0, [])
    assert lines[0].endswith(CATS)
    assert 30 < float(lines[0].partition("%")[0]) < 90
    assert lines.index("") == 5


def test_zoo_model_brings_its_labels_and_normalisation(foveal, shared):
    _, lines, _ = foveal("run", "resnet18", shared / "images/chelsea.png", "-c", "reference")
    assert lines[0].endswith(CATS)
    assert lines[6].endswith("(pixel - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]")


def test_probabilities_are_printed_as_they_are(foveal, backend):
    flags = ["--scale", "100", "--labels", "colours.txt", "--threads", "1", "-c", backend]
    _, lines, _ = foveal("run", "means.onnx", "green.png", *flags)
    assert lines[:5] == [
        " 70.0%  class 1  green",
        " 20.0%  class 2  blue",
        " 10.0%  class 0  red",
        "",
        "Input     8 x 8 RGB, NCHW float32, as (pixel - 0) / 100",
    ]
    assert lines[5].startswith(f"Ran on    {backend} (")


def test_a_warm_start_tells_where_it_ran_without_the_importer(foveal, entry_folder, monkeypatch):
    cold = foveal("run", "means.onnx", "green.png").lines[-2]
    monkeypatch.setattr("foveal.loading.import_network", None)
    assert foveal("run", "means.onnx", "green.png").lines[-2] == cold
    assert cold.startswith("Ran on    cpu (") and "operator" in cold


def test_logits_go_through_softmax(foveal):
    _, lines, _ = foveal("run", "means.onnx", "green.png", "--mean", "8,70,21")
    assert lines[:3] == [" 84.4%  class 0", " 11.4%  class 1", "  4.2%  class 2"]


def test_lone_logit_goes_through_the_logistic_function(foveal):
    _, lines, _ = foveal("run", "brightness.onnx", "green.png", "--mean", "44")
    assert lines[0] == " 88.1%  class 0"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.onnx green.png", "'absent.onnx' does not exist"),
        ("resnet19 green.png", "mobilenet_v2"),
        ("green.png green.png", "'green.png'"),
        ("means.onnx absent.png", "'absent.png' does not exist"),
        ("means.onnx colours.txt", "'colours.txt' has 'red' at line 1, not a number"),
        ("means.onnx means.onnx", "'means.onnx' is not an image"),
        ("filter.onnx green.png --show classes", "not the classes of one input: 'y' is float32["),
        ("vector.onnx green.png", "input 'x' takes no image: it is float32[1, 8]"),
        ("pair.onnx green.png", "the model has 2 input(s), ['a', 'b']"),
        ("hf://someone/model green.png", "write hf://OWNER/NAME[@REVISION]/FILE"),
        ("means.onnx green.png --labels absent.txt", "'absent.txt' cannot be read"),
        ("brightness.onnx green.png --labels colours.txt", "has 3 labels"),
        ("means.onnx green.png --mean 1,2", "--mean takes one number, or three"),
        ("means.onnx green.png --mean nan", "--mean takes one number, or three"),
        ("means.onnx green.png --scale 0", "must be positive"),
        ("means.onnx green.png --threads 0", "threads"),
        ("means.onnx green.png -c cuda", "no back end 'cuda'"),
    ],
)
def test_mistake_is_one_line(foveal, arguments, cause):
    status, lines, [complaint] = foveal("run", *arguments.split())
    assert (status, lines) == (1, [])
    assert complaint.startswith("foveal: error: ") and cause in complaint


def test_scale_meant_as_a_factor_is_a_warning(foveal):
    status, _, [complaint] = foveal("run", "means.onnx", "green.png", "--scale", "0.0078")
    assert status == 0 and complaint.startswith("foveal: warning: --scale divides")


@pytest.mark.parametrize(
    ("backends", "status", "severity"), [("opencl", 1, "error"), ("opencl,cpu", 0, "warning")]
)
def test_missing_driver_is_one_line(in_new_process, tmp_path, backends, status, severity):
    (vendors := tmp_path / "vendors").mkdir()
    arguments = ["run", "means.onnx", "green.png", "-c", backends]
    outcome = in_new_process(*arguments, OCL_ICD_VENDORS=str(vendors), OCL_ICD_FILENAMES=None)
    [complaint] = outcome.complaints
    assert outcome.status == status
    assert complaint.startswith(f"foveal: {severity}: ") and "install" in complaint.lower()


def test_text_from_files_stays_text(foveal):
    Path("marked.txt").write_text("[/bold]\n[red]:cat:\x1b[2J\nblue\n")
    _, lines, _ = foveal("run", "means.onnx", "green.png", "--labels", "marked.txt")
    assert lines[0].endswith(r"[red]:cat:\x1b[2J")
    _, _, [complaint] = foveal("run", "[/red]\n.onnx", "green.png")
    assert r"[/red]\n.onnx" in complaint


def test_label_that_the_terminal_cannot_encode_is_spelled_out(in_new_process):
    Path("german.txt").write_text("rot\ngrün\nblau\n", encoding="utf-8")
    arguments = ["run", "means.onnx", "green.png", "--labels", "german.txt"]
    assert in_new_process(*arguments, PYTHONIOENCODING="ascii").lines[0].endswith(r"gr\xfcn")
