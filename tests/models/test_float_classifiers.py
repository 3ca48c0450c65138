"""MobileNetV2 and ResNet-18 in float32 ONNX, against ONNX Runtime.

FOVEAL_ONNX_MODELS may name a folder of PyTorch's exports. Without it, the same networks are written
from their checkpoints.
"""

import os
from pathlib import Path

import pytest
from conftest import missing
from formats.onnx_models import onnx_runtime
from huggingface_hub import hf_hub_download
from models import timm_as_onnx
from models.photos import CATS, cat_for, relative_error
from safetensors.numpy import load_file

import foveal as fv

WRITERS = {
    "mobilenetv2_100.ra_in1k": timm_as_onnx.mobilenet_v2,
    "resnet18.a1_in1k": timm_as_onnx.resnet18,
}


@pytest.fixture(scope="module", params=WRITERS)
def content(request):
    name = request.param
    if folder := os.environ.get("FOVEAL_ONNX_MODELS"):
        return Path(folder, name).with_suffix(".onnx").read_bytes()
    try:
        checkpoint = hf_hub_download(f"timm/{name}", "model.safetensors")
    except OSError as error:
        missing(f"cannot download timm/{name}: {error}")
    return WRITERS[name](load_file(checkpoint))


def test_logits_agree_with_onnx_runtime(content, backend, shared):
    model = fv.load(content)
    x = cat_for(model.inputs[0], shared)
    (expected,) = onnx_runtime(content, x)
    assert expected.argmax() in CATS
    assert relative_error(model(x), expected) < 1e-4


def test_batch_norms_and_inner_transposes_are_gone(content):
    plan = fv.load(content, backends="reference").explain()
    operators = [name for kernel in plan.kernels for name in kernel.operators]
    assert "batch_norm" not in operators
    assert operators.count("transpose") <= 2
