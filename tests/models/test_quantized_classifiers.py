"""MobileNetV2 in int8 with per-channel scales and in uint8, against LiteRT."""

from typing import NamedTuple

import numpy as np
import pytest
from conftest import require_backend
from models.layers import assert_each_layer_is_within_a_step
from models.photos import CATS, cat_for

import foveal as fv

FILES = ["tf2_mobilenet_v2_1.0_224_ptq.tflite", "mobilenet_v2_1.0_224_quant.tflite"]


class Trial(NamedTuple):
    content: bytes
    x: np.ndarray
    reference_scores: np.ndarray


@pytest.fixture(scope="module", params=FILES)
def trial(request, shared):
    content = (shared / "models" / request.param).read_bytes()
    model = fv.load(content, backends="reference")
    x = cat_for(model.inputs[0], shared)
    return Trial(content, x, model(x))


def test_each_layer_is_within_a_step_of_litert(trial, backend):
    assert_each_layer_is_within_a_step(trial.content, trial.x)


def test_the_photo_is_of_a_cat(trial):
    assert trial.reference_scores[0, 1:].argmax() in CATS


@pytest.mark.parametrize(("name", "threads"), [("cpu", 1), ("cpu", 2), ("opencl", None)])
def test_the_same_bits_as_the_reference(trial, name, threads):
    model = fv.load(trial.content, backends=require_backend(name), threads=threads, fallback=False)
    np.testing.assert_array_equal(model(trial.x), trial.reference_scores, strict=True)
