"""Models that enlarge their features again: two segmenters and a face detector."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from formats.onnx_models import onnx_runtime
from formats.tflite_models import outputs_of
from models.photos import cat_for, relative_error
from operator_checks import on, sample

import foveal as fv


def assert_agrees(model, x, expected):
    results = model.run({model.inputs[0].name: x}).values()
    for result, wanted in zip(results, expected, strict=True):
        assert relative_error(result, wanted) < 2e-4


@on("cpu", "opencl")
# It ends in MediaPipe's Convolution2DTransposeBias.
@pytest.mark.parametrize("name", ["deeplabv3.tflite", "selfie_segmentation.tflite"])
def test_segmentation(backend, name, shared):
    """LiteRT has MediaPipe's transposed convolution only in its default delegate."""
    path = shared / "models" / name
    model, interpreter = fv.load(path), Interpreter(str(path))
    x = cat_for(model.inputs[0], shared)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    assert_agrees(model, x, outputs_of(interpreter))


@on("cpu", "opencl")
def test_faces_at_a_size_of_the_callers_choice(backend, shared):
    content = (shared / "models" / "yunet_n_dynamic.onnx").read_bytes()
    x = np.clip(128 + 50 * sample((1, 3, 96, 160)), 0, 255)
    assert_agrees(fv.load(content), x, onnx_runtime(content, x))
