"""Operators that move or re-encode elements, against NumPy and ONNX Runtime."""

import numpy as np
import pytest
from operator_checks import assert_same, every_code, on, on_backends, onnx_runtime, sample

import foveal as fv
from foveal import nn

WIDTHS = ((0, 1), (2, 0), (1, 3))

MOVES = {
    "reshape": ((2, 3, 35), lambda api, x: api.reshape(x, (7, -1, 5))),
    "reshape to a scalar": ((1, 1), lambda api, x: api.reshape(x, ())),
    "reshape nothing": ((0, 3), lambda api, x: api.reshape(x, (5, -1))),
    "transpose": ((2, 5, 7, 17), lambda api, x: api.transpose(x, (0, 3, -3, 2))),
    "reverse axes": ((3, 33, 5), lambda api, x: api.transpose(x)),
    "shuffle channels": (
        (5, 21),
        lambda api, x: api.reshape(api.transpose(api.reshape(x, (5, 3, 7)), (0, 2, 1)), (5, 21)),
    ),
    "pad": ((2, 3, 17), lambda api, x: api.pad(x, WIDTHS)),
    "pad by nothing": ((3, 5), lambda api, x: api.pad(x, ((0, 0), (0, 0)))),
    "pad nothing": ((2, 0, 3), lambda api, x: api.pad(x, WIDTHS)),
    "join channels": ((3, 17), lambda api, x: api.concatenate([x, x[:, :3], x[:, ::-2]], -1)),
    "join rows": ((3, 5), lambda api, x: api.concatenate([x[:0], x, x[:0], x[1:], x[:0]])),
    "join one": ((3, 5), lambda api, x: api.concatenate([x])),
}


@on_backends(MOVES, opencl=["transpose", "shuffle channels", "pad", "join channels"])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_moves(backend, case, dtype):
    shape, move = case
    x = sample(shape, dtype)
    assert_same(fv.jit(lambda x: move(nn, x))(x), move(np, x))


@on("reference", "cpu")
@pytest.mark.parametrize(("dtype", "value"), [("f4", np.nan), ("i8", -(2**53) - 1), ("?", True)])
def test_pad_with_a_value(backend, dtype, value):
    x = sample((2, 3, 5), dtype)
    assert_same(nn.pad(x, WIDTHS, value), np.pad(x, WIDTHS, constant_values=value))


@on("reference", "cpu")
@pytest.mark.parametrize(("value", "code"), [(0, -7), (2, -3), (1e9, 127)])
def test_codes_are_padded_with_a_real_value(backend, value, code):
    x = fv.Quantized(sample((2, 3, 5), "int8"), 0.5, -7)
    assert_same(nn.pad(x, WIDTHS, value).codes, np.pad(x.codes, WIDTHS, constant_values=code))


@on("reference", "cpu")
def test_scales_follow_their_axis_through_a_transpose(backend):
    x = fv.Quantized(sample((3, 5, 2), "int8"), [1, 2, 3])
    assert nn.transpose(x, (1, 2, 0)).quantization == fv.Quantization.of([1, 2, 3], axis=2)


CODINGS = {
    "int8": (np.float32(0.5), np.int8(-3)),
    "uint8": (np.float32(0.0235), np.uint8(121)),
    "int16": (np.float32(0.004), np.int16(1001)),
    "uint16": (np.float32(0.001), np.uint16(40000)),
    "per channel": (np.float32([0.01, 0.5, 1]), np.int8([0, 1, -100])),
}


@on_backends(CODINGS, opencl=["int8", "per channel"])
def test_quantize(backend, case):
    scale, zero_point = case
    x = np.arange(-600, 600, dtype="f4").reshape(-1, 3) / 4
    result = nn.quantize(x, scale, zero_point, zero_point.dtype, axis=1)
    assert_same(result.codes, onnx_runtime("QuantizeLinear", x, scale, zero_point, axis=1))


@on_backends(CODINGS, opencl=["uint8", "per channel"])
def test_dequantize(backend, case):
    scale, zero_point = case
    codes = sample((67, 3), zero_point.dtype)
    result = nn.dequantize(fv.Quantized(codes, scale, zero_point, axis=1))
    assert_same(result, onnx_runtime("DequantizeLinear", codes, scale, zero_point, axis=1))


def test_quantize_saturates_and_gives_nan_the_zero_point(backend):
    x = np.float32([np.inf, -np.inf, 3e38, -3e38, np.nan])
    assert nn.quantize(x, 0.01, 5).codes.tolist() == [127, -128, 127, -128, 5]


@on("reference", "cpu")
@pytest.mark.parametrize(("scale", "zero_point"), [(0.1, 128), (0.1, 250), (0.2, 7), (0.037, 99)])
def test_requantize(backend, scale, zero_point):
    x = fv.Quantized(every_code("int8"), 0.1)
    real = x.codes * np.float32(0.1)
    expected = onnx_runtime("QuantizeLinear", real, np.float32(scale), np.uint8(zero_point))
    assert_same(nn.quantize(x, scale, zero_point, "uint8").codes, expected)


@on("reference", "cpu")
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_wide_codes_do_not_wrap(backend, dtype):
    codes = np.array([2**31 - 1 if dtype == "int32" else 2**32 - 1, 0], dtype)
    zero_point = 0 if dtype == "uint32" else -1
    expected = (codes.astype("f8") - zero_point).astype("f4")
    assert_same(nn.dequantize(fv.Quantized(codes, 1, zero_point)), expected)


def test_quantizing_by_range_refuses_an_axis():
    with pytest.raises(fv.InputError, match="axis needs a scale"):
        fv.nn.quantize(np.ones((2, 3), np.float32), axis=1)
