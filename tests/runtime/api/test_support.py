import numpy as np
import pytest
from formats.onnx_models import node_model

import foveal as fv
from foveal import cv, nn
from foveal.backends.protocol import Refused
from foveal.backends.registry import open_backend

X = np.zeros((2, 3), np.float32)


def spec(*shape, dtype=np.float32, quantization=None):
    return fv.TensorSpec("x", shape, np.dtype(dtype), quantization)


@pytest.fixture
def _cpu_without_tanh_or_exp(monkeypatch):
    kind = type(open_backend("cpu", 1))
    plan = kind.plan

    def choosy(self, group):
        return Refused("not today") if {"tanh", "exp"} & {*group.operators} else plan(self, group)

    monkeypatch.setattr(kind, "plan", choosy)


def test_a_query_compiles_nothing(backend, monkeypatch):
    monkeypatch.delattr(type(open_backend(backend, 1)), "compile")
    codes = spec(2, 3, dtype=np.int8, quantization=fv.Quantized(np.int8([0]), 0.5, 1).quantization)
    answers = [
        fv.supports(backend, nn.conv2d, spec(1, 8, 8, 4), spec(4, 4, 4, 4), stride=2),
        fv.supports(backend, nn.add, codes, codes, scale=1.0, zero_point=0),
        fv.supports(backend, cv.filter2d, spec(9, 9, dtype=np.uint8), np.ones((3, 3), int)),
        fv.supports(backend, lambda x: nn.relu(x) + 1, X),
        fv.supports(backend, node_model("Tanh", X).SerializeToString()),
    ]
    assert all(answers)
    assert {str(each) for each in answers} == {"yes"}


@pytest.mark.usefixtures("_cpu_without_tanh_or_exp")
def test_every_reason_is_given_once():
    function = fv.jit(lambda x: nn.tanh(nn.exp(nn.tanh(x) + 1)), backends="reference")
    answer = fv.supports("CpuAcc", function, X)
    assert not answer
    assert answer.reasons == ("tanh on cpu: not today", "exp on cpu: not today")


@pytest.mark.usefixtures("_cpu_without_tanh_or_exp")
def test_a_model_is_asked_about_as_a_file_or_once_loaded():
    content = node_model("Tanh", X).SerializeToString()
    assert str(fv.supports("cpu", content)) == "no: tanh on cpu: not today"
    assert fv.supports("cpu", fv.load(content), X) == fv.supports("cpu", content)


def test_a_size_beyond_the_back_end_needs_no_array():
    with fv.options(limits=fv.Limits(tensor_bytes=2**50, total_bytes=2**50)):
        assert "is the most" in str(fv.supports("cpu", nn.relu, spec(2**20, 2**20)))


def test_an_operator_that_no_back_end_has_is_a_reason():
    model = node_model("Mystery", X, domain="example")
    assert "Mystery" in str(fv.supports("reference", model.SerializeToString()))


def test_a_back_end_that_is_absent_says_so():
    assert str(fv.supports("cuda", nn.relu, X)) == "no: the back end 'cuda' is not installed"
    assert "has no device" in str(fv.supports("opencl:no such device", nn.relu, X))


def test_a_wrong_question_is_an_error():
    with pytest.raises(fv.InputError, match="needs every extent"):
        fv.supports("cpu", nn.relu, spec(None, 3))
    with pytest.raises(fv.InputError, match="name of a back end first"):
        fv.supports(nn.relu, X)
    with pytest.raises(fv.ModelError):
        fv.supports("cpu", b"not a model")
