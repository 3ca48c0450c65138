"""The examples and the manual's pipeline, on public models and real photos."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import foveal as fv

ROOT = Path(__file__).parents[2]
SSD = "models/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite"
LIME = (0, 255, 0)


@pytest.fixture
def example(shared, monkeypatch, capsys):
    monkeypatch.chdir(shared)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def numbers_after(word, text):
    return [float(n) for n in re.findall(r"[\d.]+", text.partition(word)[2].splitlines()[0])]


def test_objects_and_the_manuals_pipeline(example, tmp_path):
    page = (ROOT / "docs/pipelines.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.S)[1].replace("ssd.tflite", SSD)
    photo = fv.imread("images/coffee.png")
    exec(code, names := {"frame": fv.cv.convert_color(photo, "rgb", "nv12")})
    cup = [26, 169, 312, 429]
    np.testing.assert_allclose(names["boxes"][0], cup, atol=10)

    output = tmp_path / "objects.png"
    printed = example("objects.py", SSD, "labels/coco_labels.txt", output, "images/coffee.png")
    _, left, top, right, bottom = numbers_after("cup", printed)
    np.testing.assert_allclose([top, left, bottom, right], names["boxes"][0], atol=0.5)
    assert Image.open(output).getpixel((left + 1, bottom - 20)) == LIME


def test_faces(example, tmp_path):
    Image.open("images/astronaut.png").crop((0, 0, 512, 301)).save(photo := tmp_path / "wide.png")
    model, output = "models/face_detection_short_range.tflite", tmp_path / "faces.png"
    printed = example("faces.py", model, photo, output)
    score, *box = numbers_after("face", printed)
    assert printed.count("face") == 1 and score > 0.8
    np.testing.assert_allclose(box, [179, 75, 272, 169], atol=10)
    portrait = Image.open(photo).convert("RGB").resize((96, 96), box=box)
    assert np.abs(fv.imread(output)[301:, :96] - np.int16(portrait)).mean() < 6


def test_segmentation(example, tmp_path):
    labels, output = "labels/pascal_voc_segmentation_labels.txt", tmp_path / "mask.png"
    printed = example(
        "segmentation.py", "models/deeplabv3.tflite", labels, "images/chelsea.png", output
    )
    assert numbers_after("cat", printed)[0] > 60
    photo, tinted = np.hsplit(fv.imread(output), 2)
    np.testing.assert_array_equal(photo, fv.imread("images/chelsea.png"))
    is_background = (tinted == photo // 3).all(axis=2)
    assert is_background[10, -5] and not is_background[150, 200]
