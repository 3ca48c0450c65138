"""A smoke test of Windows. `.ci/check-wine` runs these."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
from backends.template_cases import ATTENTION, LAYERS, assert_matches_reference
from models.photos import cat_for

import foveal as fv
from foveal import cv, nn
from foveal.backends.cpu.target import runnable_instruction_sets
from foveal.core.machine import usable_memory

QUANTIZED = "models/mobilenet_v1_0.25_128_quant.tflite"
FLOAT = "models/version-RFB-320.onnx"

each_instruction_set = pytest.mark.parametrize(
    "name", [f"cpu:{each.name}" for each in runnable_instruction_sets()]
)


def test_this_is_windows():
    assert sys.platform == "win32"
    assert 2**28 < usable_memory() < 2**48


@each_instruction_set
def test_vision_chains(name, shared):
    def edges(rgb):
        return cv.canny(cv.gaussian_blur(cv.convert_color(rgb, "rgb", "gray"), 5), 50, 100)

    photo = fv.imread(shared / "images/chelsea.png")
    blurred = cv2.GaussianBlur(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), (5, 5), 0)
    with fv.options(backends=name, fallback=False):
        for function in (edges, fv.jit(edges)):
            for _ in range(3):  # Later calls go through the inline cache.
                np.testing.assert_array_equal(function(photo), cv2.Canny(blurred, 50, 100))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("function", ["round", "floor", "ceil"])
def test_what_sse2_leaves_to_the_c_library(function, dtype):
    x = np.arange(-9, 9, 0.25, dtype)
    found = fv.jit(getattr(nn, function), backends="cpu:sse2", fallback=False)(x)
    np.testing.assert_array_equal(found, getattr(np, function)(x))


@pytest.mark.parametrize("name", LAYERS | ATTENTION)
def test_layers(name):
    assert_matches_reference(name, threads=2)


@pytest.mark.parametrize("name", ["stem", "int8 depthwise", "softmax"])
def test_layers_on_opencl(name):
    assert_matches_reference(name, backends="opencl")


def test_a_float_model(shared):
    model = fv.load(shared / FLOAT, fallback=False, threads=2)
    x = cat_for(model.inputs[0], shared)
    oracle = cv2.dnn.readNetFromONNX(str(shared / FLOAT))
    oracle.setInput(x)
    expected = oracle.forward([each.name for each in model.outputs])
    for result, wanted in zip(model(x), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-3)


START = """
import sys, numpy as np, foveal as fv
scores = fv.load(sys.argv[1])(np.full((1, 128, 128, 3), 99, np.uint8))
print(scores.tobytes().hex(), "foveal.ir" in sys.modules)
"""


def test_a_second_process_starts_without_the_compiler(shared, entry_folder):
    command = [sys.executable, "-c", START, shared / QUANTIZED]
    cold, warm = (subprocess.check_output(command, text=True).split() for _ in range(2))
    assert (cold[1], warm) == ("True", [cold[0], "False"])


def test_the_command(shared, in_new_process):
    labels = "--labels", shared / "labels/imagenet_labels.txt"
    outcome = in_new_process("run", shared / QUANTIZED, shared / "images/chelsea.png", *labels)
    assert outcome.status == 0 and "cat" in outcome.lines[0]
    assert in_new_process("doctor", "-c", "cpu").lines[-1] == "No faults."
