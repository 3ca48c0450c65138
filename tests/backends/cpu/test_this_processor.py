"""Kernels and a real model on the processor as it is detected.

`.ci/check-arm` runs this under emulation, so it is short and needs no other engine.
"""

import os

import numpy as np
import pytest
from backends.template_cases import assert_matches_reference
from models.photos import CATS, cat_for

import foveal as fv
from foveal import cv
from foveal.backends.cpu.target import host_target, runnable_instruction_sets


def test_the_best_instruction_set_is_chosen(monkeypatch):
    monkeypatch.delenv("FOVEAL_CPU_TARGET", raising=False)
    expected = os.environ.get("FOVEAL_EXPECTED_CPU_TARGET", runnable_instruction_sets()[0].name)
    assert str(host_target()).endswith(expected)


@pytest.mark.parametrize(
    "name",
    [
        "stem",
        "int8 stem",
        "uint8 odd depth",
        "depthwise",
        "int8 depthwise",
        "softmax",
        "int8 divide",
    ],
)
def test_layers(name):
    assert_matches_reference(name, threads=2)


def test_an_image_chain():
    def edges(rgb):
        gray = cv.resize(cv.convert_color(rgb, "rgb", "gray"), width=90, height=40)
        return cv.threshold(cv.magnitude(*cv.sobel(cv.gaussian_blur(gray, 5))), 60)

    rgb = np.random.default_rng(0).integers(0, 256, (70, 131, 3), np.uint8)
    found = fv.jit(edges, fallback=False, threads=2)(rgb)
    np.testing.assert_array_equal(found, fv.jit(edges, backends="reference")(rgb))


def test_a_quantized_model_gives_the_bits_of_the_reference(shared):
    path = shared / "models" / "mobilenet_v1_0.25_128_quant.tflite"
    model = fv.load(path, fallback=False, threads=2)
    x = cat_for(model.inputs[0], shared)
    assert model(x)[0, 1:].argmax() in CATS
    np.testing.assert_array_equal(model(x), fv.load(path, backends="reference")(x))
