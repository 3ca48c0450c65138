"""Tensors of other libraries go in, and results come out, through DLPack."""

from importlib import resources

import numpy as np
import pytest
from operator_checks import assert_same, sample
from vision_checks import picture

import foveal as fv
from foveal import cv, nn

X, IMAGE = sample((6, 10)), picture(20, 30, 3)


class Lender:
    """Offers DLPack and nothing else: no shape, no type and no `__array__`."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **request):
        return self._array.__dlpack__(**request)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is too large to be a test dependency")


@pytest.fixture(params=["stand-in", "torch"])
def lend(request):
    """Wraps a NumPy array's own memory."""
    return Lender if request.param == "stand-in" else request.getfixturevalue("torch").from_numpy


def test_a_tensor_is_a_run_time_value_of_a_jitted_function(lend):
    traces = []

    @fv.jit
    def total(x, more):
        traces.append(x.shape)
        return x + more["terms"][0]

    array = X.copy()
    tensor = lend(array)
    for _ in range(2):
        assert_same(total(tensor, more={"terms": [lend(X)]}), array + X)
        array += 1
    assert_same(total(X, more={"terms": [X]}), X + X)
    assert traces == [X.shape]


def test_direct_calls_take_tensors_for_every_array(lend):
    matrix, taps = np.array([[1, 0.1, 2], [0, 1, -1]]), np.ones((3, 3), np.float32) / 9
    assert_same(cv.warp_affine(lend(IMAGE), lend(matrix)), cv.warp_affine(IMAGE, matrix))
    assert_same(cv.filter2d(lend(IMAGE), lend(taps)), cv.filter2d(IMAGE, taps))
    assert_same(nn.concatenate([lend(X), X], 0), np.vstack([X, X]))
    assert_same(nn.dequantize(fv.Quantized(lend(IMAGE), 0.5)), IMAGE / np.float32(2))


def test_any_layout_and_type(lend):
    for array in (X.T, X[::2, 1:], X > 0, X.astype("f2"), X.astype("i8"), np.array(2.0), X[:0]):
        assert_same(fv.jit(lambda x: x)(lend(array)), array)


def test_out_may_be_a_tensor(lend):
    out = np.zeros_like(X)
    nn.abs(X, out=lend(out))
    assert_same(out, abs(X))


def test_a_tensor_that_is_closed_over_is_read_as_it_is_now_and_in_its_own_type(lend):
    weights = X.astype(np.float64)
    tensor = lend(weights)
    scaled = fv.jit(lambda x: x * tensor)
    assert_same(scaled(X), X * weights)
    weights += 1
    assert_same(scaled(X), X * weights)


def test_models_take_tensors(lend, shared):
    model = fv.load(shared / "models/kws_ref_model.tflite", backends="reference")
    (spec,) = model.inputs
    x = sample([n or 1 for n in spec.shape], spec.dtype)
    assert_same(model(lend(x)), model(x))


def test_results_are_lent_without_a_copy(torch):
    result = nn.relu(X)
    assert torch.from_dlpack(result).data_ptr() == result.ctypes.data


def test_arrays_on_a_device(lend, opencl):
    there = fv.to_device(lend(X))
    assert_same(np.from_dlpack(there), X)
    assert_same(np.from_dlpack(Lender(there)), X)
    with pytest.raises(BufferError, match="without a copy"):
        there.__dlpack__(copy=False)


def test_pytorch_takes_arrays_on_a_device(torch, opencl):
    assert_same(torch.from_dlpack(fv.to_device(X)).numpy(), X)


def test_a_lender_that_refuses_gives_its_reason():
    class OnAnotherDevice(Lender):
        def __dlpack__(self, **request):
            raise BufferError("it is on a GPU")

    with pytest.raises(fv.InputError, match="OnAnotherDevice cannot be read: it is on a GPU"):
        nn.relu(OnAnotherDevice(X))


def test_what_pytorch_cannot_lend(torch):
    with pytest.raises(fv.InputError, match="detach"):
        nn.relu(torch.ones(3, requires_grad=True))
    with pytest.raises(fv.InputError, match="type that NumPy has"):
        nn.relu(torch.ones(3, dtype=torch.bfloat16))
    with pytest.raises(fv.InputError, match="resolve_neg"):
        nn.relu(torch.tensor([1 + 2j]).conj().imag)


def test_the_package_says_that_it_is_typed():
    assert (resources.files("foveal") / "py.typed").is_file()
