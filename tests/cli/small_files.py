"""Tiny models and inputs, in a working folder of the test's own."""

import json
from pathlib import Path

import onnx.parser
import pytest
from PIL import Image

MODELS = {
    "means.onnx": """(float[1, 3, 8, 8] x) => (float[1, 3] y) {
        pooled = GlobalAveragePool(x)
        y = Flatten(pooled)
    }""",
    "brightness.onnx": """(float[1, 1, 8, 8] x) => (float[1, 1, 1, 1] y) {
        y = GlobalAveragePool(x)
    }""",
    "filter.onnx": "(float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { y = Relu(x) }",
    "vector.onnx": "(float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }",
    "pair.onnx": """(float[N, 2] a, float[N, 2] b) => (float[N, 2] less, float[N, 2] more) {
        less = Sub(a, b)
        more = Add(a, b)
    }""",
}


def save_model(name, graph, **options):
    header = '<ir_version: 8, opset_import: ["": 17]> graph '
    onnx.save(onnx.parser.parse_model(header + graph), name, **options)


@pytest.fixture
def small_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, graph in MODELS.items():
        save_model(name, graph)
    Image.new("RGB", (20, 12), (10, 70, 20)).save("green.png")
    Path("colours.txt").write_text("red\ngreen\nblue\n")


def records(outcome):
    return [json.loads(line) for line in outcome.lines]
