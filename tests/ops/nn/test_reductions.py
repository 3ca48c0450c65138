"""Reductions, softmax and batch normalisation against NumPy, SciPy and ONNX Runtime."""

import numpy as np
import pytest
from operator_checks import (
    assert_close,
    assert_same,
    on,
    on_backends,
    onnx_runtime,
    sample,
    saturate,
    to_nchw,
    to_nhwc,
    with_constants,
)
from scipy import special

import foveal as fv
from foveal import nn

REDUCTIONS = {
    "image": ((2, 7, 5, 33), (1, 2), False),
    "image kept": ((1, 7, 7, 17), (2, 1), True),
    "last": ((5, 61), -1, False),
    "first": ((17, 3), 0, True),
    "apart": ((3, 5, 7), (0, 2), False),
    "all": ((3, 33, 7), None, False),
    "none": ((3, 5), (), False),
    "one element": ((3, 1), 1, False),
    "scalar": ((), None, False),
    "empty result": ((0, 5), 1, False),
}


@on_backends(REDUCTIONS, opencl=["image", "all"])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_floats(backend, case, name):
    shape, axes, keepdims = case
    x = sample(shape) + np.float32(0.5)
    expected = getattr(np, name)(np.asarray(x, "f8"), axes, keepdims=keepdims)
    assert_close(getattr(nn, name)(x, axes, keepdims=keepdims), expected, "float32")


@on("reference", "cpu")
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "uint64"])
def test_integers(backend, dtype):
    x = sample((5, 37), dtype)
    every = fv.jit(lambda x: (nn.sum(x, 1), nn.max(x, 1), nn.min(x, 0), nn.mean(x, 1)))
    total, largest, least, mean = every(x)
    assert_same(total, x.sum(1))
    assert_same(largest, x.max(1))
    assert_same(least, x.min(0))
    assert_close(mean, x.mean(1), "float32")


@on("reference", "cpu")
def test_no_elements_sum_to_zero_and_have_no_mean(backend):
    assert_same(nn.sum(sample((3, 0)), 1), np.zeros(3, "f4"))
    assert_same(nn.mean(sample((3, 0)), 1), np.full(3, np.nan, "f4"))


@pytest.mark.parametrize("name", ["max", "min"])
def test_nan_anywhere_is_the_extreme(backend, name):
    x = sample((5, 61))
    x[0, 0] = x[1, 30] = x[2, 60] = x[3] = np.nan
    assert_same(getattr(nn, name)(x, 1), getattr(np, name)(x, 1))


@on("reference")
def test_float16_mean_and_variance_of_a_plane_of_tens(backend):
    moments = fv.jit(lambda x: (nn.mean(x), nn.mean(nn.square(x)) - nn.square(nn.mean(x))))
    assert_same(np.array(moments(np.full((112, 112), 10, "f2"))), np.float16([10, 0]))


@on("reference", "cpu")
def test_the_mean_of_a_large_image_is_exact(backend):
    assert nn.mean(np.full((1080, 640, 3), 251, "uint8"), (0, 1)).tolist() == [251] * 3


@on("reference", "cpu")
def test_the_mean_of_more_codes_than_int32_can_sum(backend):
    assert nn.mean(fv.Quantized(np.full(8_500_000, 255, "uint8"), 1)).codes == 255


MEANS = {"five": (5, 1), "ties": (4, 1), "rescaled": (49, 0.25)}


@on_backends(MEANS, opencl=["ties", "rescaled"])
def test_mean_of_codes(backend, case):
    count, scale = case
    x = fv.Quantized(sample((count, 300), "int8"), 1, -9)
    expected = np.rint((x.codes.astype(int) + 9).sum(0) / (count * scale)) + 5
    assert_same(nn.mean(x, 0, scale=scale, zero_point=5).codes, saturate(expected, "int8"))


SOFTMAXES = {
    "classes": ((1, 1001), -1),
    "rows": ((5, 7), 1),
    "middle": ((2, 17, 3), 1),
    "first": ((3, 33), 0),
    "one class": ((3, 1), -1),
}


@on_backends(SOFTMAXES, opencl=["classes", "middle"])
def test_softmax(backend, case):
    shape, axis = case
    x = sample(shape) * 5
    assert_close(nn.softmax(x, axis, beta=0.5), special.softmax(x.astype("f8") / 2, axis), "f4")


@on_backends(SOFTMAXES, opencl=["rows"])
def test_log_softmax(backend, case):
    shape, axis = case
    x = sample(shape) * 100
    assert_close(nn.log_softmax(x, axis), special.log_softmax(x.astype("f8"), axis), "f4")


def test_softmax_at_large_magnitudes(backend):
    large = [20, 50, 89, 1e4, -20, -50, -89, -1e4]
    x = np.float32([[v, v - 1, 0] for v in large] + [[-np.inf, 0, 1], [0, np.nan, 1]])
    assert_close(nn.softmax(x), special.softmax(x.astype("f8"), -1), "float32")


@on("reference", "cpu")
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_softmax_of_nothing(backend, shape):
    assert_same(nn.softmax(sample(shape)), np.empty(shape, "f4"))


@on_backends(SOFTMAXES, opencl=["classes"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_softmax_of_codes(backend, case, dtype):
    shape, axis = case
    x, lowest = fv.Quantized(sample(shape, dtype), 0.09, 11), np.iinfo(dtype).min
    quanta = special.softmax(x.codes * np.float64(x.scale), axis) * 256
    result = nn.softmax(x, axis)
    assert (result.scale, result.zero_point) == (1 / 256, lowest)
    assert_same(result.codes, saturate(np.rint(quanta) + lowest, dtype))


def test_batch_norm(backend):
    x = sample((2, 3, 5, 17))
    mean, root, gamma, beta = sample((4, 17))
    statistics = (mean, root**2, gamma, beta)
    expected = onnx_runtime(
        "BatchNormalization", to_nchw(x), gamma, beta, mean, root**2, epsilon=0.01
    )
    assert_close(with_constants(nn.batch_norm, x, *statistics, epsilon=0.01), to_nhwc(expected))
    assert_close(nn.batch_norm(to_nchw(x), *statistics, epsilon=0.01, axis=1), expected)
