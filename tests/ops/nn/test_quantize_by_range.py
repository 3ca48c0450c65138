"""Quantization whose scale and zero point come from the data."""

import numpy as np
import pytest
from formats.onnx_builder import Builder
from operator_checks import sample

import foveal as fv
from foveal import nn

X = sample((5, 61))


def test_the_same_as_dynamic_quantize_linear(backend):
    build = Builder()
    _, expected = build.finish(*build("DynamicQuantizeLinear", build.input(X), outputs=3))
    direct = nn.quantize(X, dtype="uint8")
    np.testing.assert_array_equal(direct.codes, expected[0], strict=True)
    assert (direct.scale, direct.zero_point) == (expected[1], expected[2])
    for result, wanted in zip(fv.jit(lambda x: nn.dynamic_quantize(x))(X), expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16"])
def test_the_codes_span_their_type(dtype):
    result = nn.quantize(X, dtype=dtype)
    assert (result.codes.min(), result.codes.max()) == (np.iinfo(dtype).min, np.iinfo(dtype).max)
    assert np.abs(nn.dequantize(result) - X).max() <= 0.51 * result.scale


def test_nan_is_outside_the_range_and_gives_the_zero_point():
    result = nn.quantize(np.float32([np.nan, -5, 250]), dtype="uint8")
    assert (result.codes.tolist(), result.scale, result.zero_point) == ([5, 0, 255], 1, 5)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: fv.jit(lambda x: nn.quantize(x))(X), "dynamic_quantize"),
        (lambda: nn.quantize(X, zero_point=3), "needs a scale"),
        (lambda: nn.quantize(np.float32([1, np.inf])), "finite"),
    ],
)
def test_what_has_no_scale_is_refused(call, complaint):
    with pytest.raises(fv.InputError, match=complaint):
        call()
