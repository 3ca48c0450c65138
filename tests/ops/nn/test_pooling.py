"""Pooling against ONNX Runtime."""

import numpy as np
import pytest
from operator_checks import (
    assert_close,
    assert_same,
    on,
    on_backends,
    onnx_runtime,
    onnx_window,
    sample,
    saturate,
    to_nchw,
    to_nhwc,
)

import foveal as fv
from foveal import nn


def pool(shape, size, **attributes):
    return shape, {"size": size, **attributes}


POOLS = {
    "2x2": pool((2, 6, 7, 5), 2),
    "3x3": pool((1, 9, 9, 33), 3, stride=2, padding=1),
    "1x1": pool((1, 5, 5, 3), 1, stride=2),
    "whole image": pool((2, 7, 5, 17), (7, 5)),
    "same": pool((1, 6, 7, 1), 4, stride=2, padding="same"),
    "same lower": pool((1, 6, 7, 3), 3, stride=2, padding="same_lower"),
    "lopsided": pool((1, 7, 8, 7), (2, 3), stride=(1, 2), padding=((1, 0), (0, 2))),
    "dilated": pool((1, 9, 8, 5), 2, stride=1, dilation=(2, 3), padding=1),
    "ceil": pool((1, 7, 6, 3), 3, stride=2, padding=0, ceil_mode=True),
    "ceil with padding": pool((1, 6, 8, 17), 3, stride=2, padding=1, ceil_mode=True),
    "last window in the padding": pool((1, 5, 5, 3), 2, stride=2, padding=1, ceil_mode=True),
}


def oracle(operator, x, size, stride=None, ceil_mode=False, count_padding=False, **window):
    attributes = onnx_window(size if stride is None else stride, **window)
    attributes.update(kernel_shape=np.broadcast_to(size, 2).tolist(), ceil_mode=int(ceil_mode))
    if count_padding:
        attributes["count_include_pad"] = 1
    return to_nhwc(onnx_runtime(operator, to_nchw(x), **attributes))


@on_backends(POOLS, opencl=["3x3", "ceil with padding"])
def test_max_pool_ignores_its_padding(backend, case):
    shape, attributes = case
    x = sample(shape) - 10
    assert_same(nn.max_pool(x, **attributes), oracle("MaxPool", x, **attributes))


@on_backends(POOLS, opencl=["3x3"])
def test_max_pool_of_codes(backend, case):
    shape, attributes = case
    x = fv.Quantized(sample(shape, "int8"), 0.5, 100)
    result = nn.max_pool(x, **attributes)
    assert result.quantization == x.quantization
    assert_same(result.codes, oracle("MaxPool", x.codes, **attributes))


@on_backends(POOLS, opencl=["ceil with padding"])
@pytest.mark.parametrize("count_padding", [False, True])
def test_average_pool(backend, case, count_padding):
    shape, attributes = case
    x, attributes = sample(shape), {**attributes, "count_padding": count_padding}
    assert_close(nn.average_pool(x, **attributes), oracle("AveragePool", x, **attributes))


@on_backends(POOLS, opencl=["3x3", "whole image"])
def test_average_pool_of_codes_rounds_half_to_even(backend, case):
    shape, attributes = case
    x = fv.Quantized(sample(shape, "uint8"), 0.25, 101)
    means = oracle("AveragePool", x.codes.astype("f4") - 101, **attributes)
    # Rounding to three places removes the oracle's own error, which could break a tie.
    expected = saturate(np.rint(means.astype("f8").round(3)) + 101, "uint8")
    assert_same(nn.average_pool(x, **attributes).codes, expected)


@on("reference", "cpu")
def test_counted_padding_of_codes_is_the_zero_point(backend):
    x = fv.Quantized(np.full((1, 1, 1, 1), 100, "int8"), 1, 10)
    result = nn.average_pool(x, 3, padding=1, count_padding=True, scale=0.5, zero_point=-1)
    assert result.codes.item() == 19


@pytest.mark.parametrize("places", [[0], [30], [60], slice(None)], ids=str)
def test_nan_reaches_each_window_that_holds_it(backend, places):
    x = sample((1, 1, 61, 1))
    x[:, :, places] = np.nan
    windows = np.lib.stride_tricks.sliding_window_view(x, 3, axis=2)
    assert_same(nn.max_pool(x, (1, 3), stride=1), windows.max(-1))
    assert_close(nn.average_pool(x, (1, 3), stride=1), windows.mean(-1))


@on("reference", "cpu")
def test_plain_integers_average_as_float32(backend):
    x = sample((1, 4, 4, 3), "uint8")
    assert_close(nn.average_pool(x, 2), x.reshape(1, 2, 2, 2, 2, 3).mean((2, 4)), "float32")


def test_pooling_an_empty_batch(backend):
    assert_same(nn.max_pool(sample((0, 4, 4, 3)), 2), np.empty((0, 2, 2, 3), "f4"))
