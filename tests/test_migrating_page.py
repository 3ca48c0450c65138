"""Each example of docs/migrating.md gives what the library that it replaces would."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from cli.tool_models import residual_blocks
from formats.onnx_models import onnx_runtime
from formats.tflite_models import litert, operator_sketch, outputs_of

PAGE = (Path(__file__).parents[1] / "docs/migrating.md").read_text()
EXAMPLES = dict(re.findall(r"^## From ([^\n]*).*?```python\n(.*?)```", PAGE, re.S | re.M))
RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((4, 16), np.float32)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result_of(library, **given):
    exec(EXAMPLES[library], given)
    return given["y"]


@pytest.mark.parametrize("library", ["LiteRT", "Arm NN"])
def test_a_tflite_model(library, opencl):
    Path("model.tflite").write_bytes(content := operator_sketch("LOGISTIC", X).content())
    (expected,) = outputs_of(litert(content, X))
    np.testing.assert_allclose(result_of(library, x=X), expected, atol=1e-6)


def test_an_onnx_model():
    (expected,) = onnx_runtime(residual_blocks(Path("model.onnx"), 1).read_bytes(), X)
    np.testing.assert_allclose(result_of("ONNX Runtime", x=X), expected, atol=1e-5)


def test_a_chain_of_filters():
    gray = RANDOM.integers(0, 256, (32, 40), np.uint8)
    blurred = cv2.GaussianBlur(gray, (3, 3), 0)
    expected = np.hypot(*(cv2.Sobel(blurred, cv2.CV_64F, *order) for order in [(1, 0), (0, 1)]))
    np.testing.assert_array_equal(result_of("Arm Compute Library", gray=gray), np.rint(expected))
