"""More public models, each of which runs wholly on either compiled back end."""

import numpy as np
import pytest
from formats.onnx_models import onnx_runtime
from formats.tflite_models import litert, outputs_of
from models.layers import assert_each_layer_is_within_a_step
from models.photos import CATS, cat_for, relative_error
from operator_checks import assert_same, on

import foveal as fv

pytestmark = on("cpu", "opencl")


def opened(shared, name):
    content = (shared / "models" / name).read_bytes()
    model = fv.load(content)
    return content, model, cat_for(model.inputs[0], shared)


@pytest.mark.parametrize(
    "name", ["mobilenet_v1_0.25_128_quant.tflite", "vww_96_int8.tflite", "kws_ref_model.tflite"]
)
def test_quantized_tflite(backend, name, shared):
    """Steps add up, so LiteRT is the oracle for each layer, and the reference for the whole."""
    content, model, x = opened(shared, name)
    assert_same(model(x), fv.load(content, backends="reference")(x))
    if backend == "cpu":
        assert_each_layer_is_within_a_step(content, x)


@pytest.mark.parametrize(
    "name",
    [
        "mobilenet_v1_0.25_224_1_default_1.tflite",
        "face_detection_short_range.tflite",
        "version-RFB-320.onnx",
    ],
)
def test_float(backend, name, shared):
    content, model, x = opened(shared, name)
    is_onnx = name.endswith(".onnx")
    expected = onnx_runtime(content, x) if is_onnx else outputs_of(litert(content, x))
    results = model.run({model.inputs[0].name: x}).values()
    for result, wanted in zip(results, expected, strict=True):
        assert relative_error(result, wanted) < 1e-4


def test_quantize_and_dequantize_pairs(backend, shared):
    """A float sum beside a tie can round to the next code, and such steps add up."""
    content, model, x = opened(shared, "mobilenetv2_100_qdq_int8.onnx")
    logits, (expected,) = model(x), onnx_runtime(content, x)
    assert logits.argmax() in CATS
    assert np.corrcoef(logits, expected)[0, 1] > 0.98
