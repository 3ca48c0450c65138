"""The weights of a large model wait in a temporary file, and nothing depends on that."""

import sys
import tempfile

import numpy as np
import onnx
import pytest
from formats.onnx_builder import Builder
from formats.tflite_models import operator_sketch
from google.protobuf.message import DecodeError

import foveal as fv
from foveal.backends.lowering.memory import constants
from foveal.formats.onnx.wire import split_weights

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


@pytest.fixture
def warm(large, tmp_path, monkeypatch):
    """A model from the cache, which has not imported its file yet, and that file."""
    monkeypatch.delenv("FOVEAL_CACHE_LIMIT")
    monkeypatch.setenv("FOVEAL_CACHE_DIR", str(tmp_path / "cache"))
    (path := tmp_path / "model.onnx").write_bytes(large[0])
    fv.load(path, backends="cpu")(*large[1])
    return fv.load(path, backends="cpu"), path


@pytest.mark.parametrize("replacement", [None, b"another file"])
def test_a_warm_model_outlives_its_file(large, warm, replacement):
    (_, inputs, expected), (model, path) = large, warm
    path.unlink()
    if replacement:
        path.write_bytes(replacement)
    np.testing.assert_allclose(fv.jit(lambda x: -model(x))(*inputs), -expected, atol=1e-3)


@pytest.mark.skipif(sys.platform == "win32", reason="there, it has a copy of the file")
@pytest.mark.parametrize("damage", ["a weight", "the start", "the length"])
def test_a_warm_model_never_imports_an_overwritten_file(large, warm, damage):
    (content, inputs, expected), (model, path) = large, warm
    with path.open("r+b") as file:
        if damage == "the length":
            file.truncate(100)
        else:
            file.seek(len(content) // 2 if damage == "a weight" else 0)
            file.write(b"\x7f" * 4)
    np.testing.assert_allclose(model(*inputs), expected, atol=1e-3)
    with pytest.raises(fv.ModelError, match="overwritten"):
        fv.jit(lambda x: -model(x))(*inputs)


def without_weights(content):
    """By the real parser. `None` if it refuses the file."""
    try:
        model = onnx.ModelProto.FromString(content)
    except DecodeError:
        return None
    weights = [tensor.raw_data for tensor in model.graph.initializer]
    for tensor in model.graph.initializer:
        tensor.ClearField("raw_data")
    return model.SerializeToString(), weights


def test_weights_are_parted_from_a_file_as_its_parser_would_however_it_is_damaged():
    g = Builder()
    x = g.input(np.ones((2, 9), np.float32))
    sound, _ = g.finish(g("Gemm", x, np.eye(9, 5, dtype=np.float32), np.ones(5, np.float32)))
    files = [sound, sound + sound, *(sound[:end] for end in range(len(sound)))]
    for place, byte in zip(rng.integers(len(sound), size=3000), rng.bytes(3000), strict=True):
        files.append(sound[:place] + bytes([byte]) + sound[place + 1 :])
    assert all(map(split_weights, files[:2]))
    for content in files:
        if parted := split_weights(content):
            found, expected = without_weights(parted.outline), without_weights(content)
            assert (found and (found[0], list(map(bytes, parted.weights)))) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("shape", [(70, 131), (300, 17), (5, 1000)])
def test_weights_that_are_packed_in_slabs(shape, dtype, monkeypatch):
    monkeypatch.setattr(constants, "SLAB_BYTES", 2**10)
    g = Builder()
    x = g.input(rng.integers(-9, 9, (7, shape[0])).astype(dtype))
    operator = "MatMul" if dtype is np.float32 else "MatMulInteger"
    content, (expected,) = g.finish(g(operator, x, rng.integers(-9, 9, shape).astype(dtype)))
    np.testing.assert_array_equal(fv.load(content, backends="cpu")(*g.inputs), expected)


def test_external_data_may_be_overwritten_once_it_is_loaded(large, tmp_path):
    content, inputs, expected = large
    path, data = tmp_path / "model.onnx", tmp_path / "weights"
    onnx.save(onnx.load_from_string(content), path, save_as_external_data=True, location=data.name)
    model = fv.load(path)
    data.write_bytes(b"short")
    np.testing.assert_allclose(fv.jit(lambda x: -model(x))(*inputs), -expected, atol=1e-3)
    with pytest.raises(fv.ModelError, match="beyond the end"):
        fv.load(path)


def test_a_tflite_file_may_be_overwritten_once_it_is_loaded(tmp_path):
    x, addend = rng.standard_normal((2, 2050, 2100), np.float32)
    (path := tmp_path / "model.tflite").write_bytes(operator_sketch("ADD", x, addend).content())
    model = fv.load(path)
    path.write_bytes(b"")
    np.testing.assert_array_equal(model(x), x + addend)
