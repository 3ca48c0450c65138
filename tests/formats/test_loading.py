"""`load`: what it takes, and what it says of files that are no models."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from formats.onnx_models import node_model
from formats.samples import floats
from formats.tflite_models import operator_sketch, options

import foveal as fv

X, WEIGHTS = floats(1, 2, 2, 2), floats(2, 2, 2, 2)
MODELS = {
    "onnx": node_model(
        "Conv", X, WEIGHTS, floats(2), strides=[1, 1], pads=[1] * 4
    ).SerializeToString(),
    "tflite": operator_sketch(
        "CONV_2D", X, WEIGHTS, floats(2), table=options("Conv2D", strideH=1, strideW=1)
    ).content(),
}


@pytest.fixture(params=MODELS)
def content(request):
    with fv.options(backends="reference"):
        yield MODELS[request.param]


def test_paths_and_bytes_load_whatever_the_suffix(content, tmp_path):
    path = tmp_path / "model.TXT"
    path.write_bytes(content)
    for source in (path, str(path), bytearray(content), memoryview(content)):
        np.testing.assert_array_equal(fv.load(source)(X), fv.load(content)(X))


def test_a_file_wins_over_the_zoo(content, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("resnet18").write_bytes(content)
    assert fv.load("resnet18").inputs[0].shape == X.shape


def test_options_start_from_those_in_force(content):
    assert {kernel.backend for kernel in fv.load(content).explain().kernels} == {"reference"}
    with pytest.raises(fv.InputError, match="'thread'"):
        fv.load(content, thread=2)


@pytest.mark.parametrize(
    ("junk", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html>\n<html></html>", "HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\x89PNG\r\n\x1a\n", "not a TFLite or ONNX model"),
        (MODELS["onnx"][:50], "truncated or damaged"),
        (MODELS["tflite"][:50], "truncated or damaged"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_files_that_are_no_models(junk, cause, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(junk)
    with pytest.raises(fv.ModelError, match=rf"model\.onnx.*{cause}"):
        fv.load(path)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("absent.onnx", "does not exist"),
        ("resnet19", "the zoo has only .*resnet18"),
        ("models", "is a folder"),
        ("x" * 5000, "does not exist"),
        ("a\0b", "not a path"),
    ],
    ids=lambda each: repr(each[:20]),
)
def test_paths_that_lead_to_no_file(source, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    with pytest.raises(fv.ModelError, match=cause):
        fv.load(source)


def test_a_source_of_another_type():
    with pytest.raises(fv.InputError, match="a path or bytes"):
        fv.load(3)


def complaint_about(content):
    try:
        fv.load(content)
    except fv.FovealError as error:
        return str(error)
    return None


def test_a_model_cut_at_any_length_is_refused_or_whole(content):
    for length in range(len(content)):
        if complaint_about(content[:length]) is None:
            np.testing.assert_array_equal(fv.load(content[:length])(X), fv.load(content)(X))


def test_any_changed_byte_gives_a_model_or_one_line(content):
    changed = (content[:i] + bytes([b ^ 0x83]) + content[i + 1 :] for i, b in enumerate(content))
    complaints = list(filter(None, map(complaint_about, changed)))
    assert complaints
    assert not any("\n" in complaint for complaint in complaints)


def test_importing_foveal_imports_no_reader():
    script = "import foveal, sys; print(*{'onnx', 'tflite', 'PIL'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()
