import re
from pathlib import Path

import pytest

from foveal.formats import onnx, tflite

PAGE = Path(__file__).parents[2] / "docs" / "models.md"


@pytest.mark.parametrize(("heading", "importer"), [("TFLite", tflite), ("ONNX", onnx)])
def test_the_page_lists_exactly_the_supported_operators(heading, importer):
    paragraph = PAGE.read_text().split(f"### {heading}\n\n")[1].split("\n\n")[0]
    assert re.findall(r"\w+", paragraph) == importer.CONVERTERS.names
