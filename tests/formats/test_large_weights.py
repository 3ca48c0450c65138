"""The weights of a large model wait in a temporary file, and nothing depends on that."""

import tempfile

import numpy as np
import pytest
from formats.onnx_builder import Builder

import foveal as fv

rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def large():
    g = Builder()
    x = g.input(rng.standard_normal((3, 2100), np.float32))
    weights = [rng.standard_normal(shape, np.float32) for shape in [(2050, 2100), (2050,)]]
    content, (expected,) = g.finish(g("Gemm", x, *weights, transB=1))
    return content, g.inputs, expected


def test_the_file_may_be_overwritten_once_it_is_loaded(large, tmp_path):
    content, inputs, expected = large
    (path := tmp_path / "model.onnx").write_bytes(content)
    model = fv.load(path)
    path.write_bytes(b"")
    np.testing.assert_allclose(model(*inputs), expected, atol=1e-3)
    np.testing.assert_allclose(fv.jit(lambda x: -model(x))(*inputs), -expected, atol=1e-3)


def test_without_a_temporary_folder_they_stay_in_memory(large, tmp_path, monkeypatch):
    content, inputs, expected = large
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    np.testing.assert_allclose(fv.load(content)(*inputs), expected, atol=1e-3)
