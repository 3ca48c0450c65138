import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
from cli.small_files import records, save_model, small_files  # noqa: F401
from formats.tflite_models import litert, outputs_of
from PIL import Image

import foveal as fv
from foveal.formats.tflite.metadata import read_metadata

pytestmark = pytest.mark.usefixtures("small_files")

SSD = "models/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite"
CLASSIFIER = "models/mobilenet_v1_0.25_128_quant.tflite"


def save_fixed_outputs(**outputs):
    """A model of an image, whose outputs are these whatever the image is."""
    kinds = {name: f"float{list(np.shape(value))}" for name, value in outputs.items()}
    declared = ", ".join(f"{kind} {name}" for name, kind in kinds.items())
    nodes = " ".join(
        f"{name} = Constant<value = {kinds[name]} {{{str(np.ravel(value).tolist())[1:-1]}}}>()"
        for name, value in outputs.items()
    )
    save_model("fixed.onnx", f"(float[1, 3, 8, 8] x) => ({declared}) {{ {nodes} }}")


def test_ssd_finds_what_litert_does_in_the_whole_photo(foveal, shared):
    photo = Image.open(shared / "images/chelsea.png").convert("RGB")
    pixels = np.asarray(photo.resize((300, 300), Image.Resampling.BICUBIC))[None]
    boxes, _, scores, _ = outputs_of(litert((shared / SSD).read_bytes(), pixels))
    [record] = records(foveal("run", shared / SSD, shared / "images/chelsea.png", "--json"))
    best = record["objects"][0]
    assert best["label"] == "cat" and best["score"] == pytest.approx(scores[0, 0], abs=0.05)
    expected = np.clip(boxes[0, 0, [1, 0, 3, 2]], 0, 1) * (photo.size * 2)
    np.testing.assert_allclose(best["box"], expected, atol=10)


BOXES = [[[0.25, 0.1, 0.75, 0.5], [0, 0, 1, 1], [0, 0, 1, 1]]]
CLASSES, SCORES, COUNT = [[2, 0, 0]], [[0.9, 0.3, 0.8]], [2]


@pytest.mark.parametrize(
    "outputs",
    [
        {"a": BOXES, "b": CLASSES, "c": SCORES, "d": COUNT},
        {"a": SCORES, "b": BOXES, "c": COUNT, "d": CLASSES},
        {"a": BOXES, "scores": SCORES, "c": CLASSES, "d": COUNT},
        {"a": BOXES, "detection_classes": np.add(CLASSES, 1), "c": SCORES, "d": COUNT},
    ],
    ids=["TensorFlow 1", "TensorFlow 2", "by name", "from 1"],
)
def test_orders_of_a_detectors_outputs(foveal, outputs):
    save_fixed_outputs(**outputs)
    [record] = records(foveal("run", "fixed.onnx", "green.png", "--labels=colours.txt", "--json"))
    [found] = record["objects"]
    assert (found["label"], found["box"]) == ("blue", [2, 3, 10, 9])


def test_boxes_are_drawn_where_they_are(foveal):
    save_fixed_outputs(a=BOXES, b=CLASSES, c=SCORES, d=COUNT)
    Image.new("RGB", (400, 200)).save("black.png")
    _, lines, _ = foveal("run", "fixed.onnx", "black.png", "--draw", "drawn.png")
    assert lines[0] == " 90.0%  class 2  from (40, 50) to (200, 150)"
    rows, columns = np.nonzero(fv.imread("drawn.png")[50:].any(2))
    assert (columns.min(), columns.max(), 50 + rows.max()) == (40, 200, 150)


def test_boxes_for_each_anchor_are_suppressed(foveal):
    boxes = [[[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.55], [0.5, 0.5, 1, 1], [0, 0.5, 0.5, 1]]]
    save_fixed_outputs(scores=[[[0.3, 0.7], [0.1, 0.9], [0.4, 0.6], [0.8, 0.2]]], boxes=boxes)
    [record] = records(foveal("run", "fixed.onnx", "green.png", "--json"))
    assert [each["box"] for each in record["objects"]] == [[0, 0, 10, 6.6], [10, 6, 20, 12]]


def test_segments_are_measured_and_drawn(foveal):
    pixels = np.full((160, 320, 3), (100, 0, 0), np.uint8)
    pixels[:, 240:] = (0, 0, 100)
    Image.fromarray(pixels).save("flag.png")
    flags = ["--labels", "colours.txt", "--draw", "drawn.png", "--scale", "255"]
    Path("colours.txt").write_text("background\ngreen\nblue\n")
    _, lines, _ = foveal("run", "filter.onnx", "flag.png", *flags)
    assert lines[:3] == [" 75.0%  class 0  background", " 25.0%  class 2  blue", ""]
    is_changed = (fv.imread("drawn.png") != pixels).any(2)[40:]
    assert is_changed[:, 240:].all() and not is_changed[:, :210].any()


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        (np.full((1, 1, 8, 8), 0.7), "segments"),
        (np.full((1, 5, 4, 4), 3.0), "segments"),
        (np.full((1, 1, 8, 8), 7.0), "outputs"),
        (np.full((1, 3, 8, 8), 0.7), "outputs"),
        (np.full((1, 1, 17, 3), 0.7), "outputs"),
        (np.full((1, 5, 1, 1), 0.2), "classes"),
    ],
    ids=["mask", "coarse", "depth", "picture", "pose", "pooled"],
)
def test_what_one_output_is_taken_for(foveal, output, kind):
    save_fixed_outputs(y=output)
    assert kind in records(foveal("run", "fixed.onnx", "green.png", "--json"))[0]


def test_other_outputs_are_summarised_and_saved(foveal):
    _, lines, _ = foveal("run", "filter.onnx", "green.png", "--scale", "10", "--save", "y.npy")
    assert lines[0] == "y  float32[1, 3, 8, 8]  min 1, max 7, mean 3.3333"
    assert np.load("y.npy")[0, :, 4, 4].tolist() == [1, 7, 2]


def test_metadata_gives_the_normalisation_and_the_label(foveal, shared):
    model, photo = shared / "models/selfie_segmentation.tflite", shared / "images/astronaut.png"
    [record] = records(foveal("run", model, photo, "--json", "-c", "reference"))
    assert record["inputs"][0].endswith("(pixel - 0) / 255")
    shares = {each["label"]: each["share"] for each in record["segments"]}
    assert 0.4 < shares["selfie"] < 0.65


def test_metadata_labels_are_those_in_the_archive(shared):
    content = (shared / SSD).read_bytes()
    outputs = read_metadata(content).outputs
    assert [each.name for each in outputs][:3] == ["locations", "classes", "scores"]
    assert outputs[1].labels == zipfile.ZipFile(io.BytesIO(content)).read("labelmap.txt")


def test_lost_labels_are_a_warning(foveal, shared):
    content = (shared / CLASSIFIER).read_bytes()
    Path("bare.tflite").write_bytes(content[: content.rindex(b"PK\x03\x04")])
    status, lines, [complaint] = foveal(
        "run", "bare.tflite", shared / "images/chelsea.png", "-c", "reference"
    )
    assert status == 0 and lines[0].endswith("class 286") and "metadata" in complaint


def test_damaged_metadata_is_read_or_refused(shared):
    content = (shared / "models/selfie_segmentation.tflite").read_bytes()
    start, random, refused = content.index(b"M001") - 4, np.random.default_rng(0), 0
    for _ in range(300):
        damaged = bytearray(content)
        damaged[start + random.integers(800)] = damaged[-random.integers(1, 130)] = 255
        try:
            read_metadata(bytes(damaged))
        except fv.ModelError:
            refused += 1
    assert 0 < refused < 300
