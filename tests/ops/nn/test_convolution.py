"""Convolutions against ONNX Runtime: floats within a tolerance, codes bit for bit."""

from typing import NamedTuple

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
    with_constants,
)

import foveal as fv
from foveal import nn


class Layer(NamedTuple):
    """Weights of four axes are `conv2d`'s, and weights of three are `depthwise_conv2d`'s."""

    x: tuple
    weights: tuple
    attributes: dict

    @property
    def is_depthwise(self):
        return len(self.weights) == 3

    @property
    def operator(self):
        return nn.depthwise_conv2d if self.is_depthwise else nn.conv2d

    @property
    def output_axis(self):
        return 2 if self.is_depthwise else 0

    @property
    def outputs(self):
        return self.weights[self.output_axis]

    def oracle(self, x, weights):
        window = dict(self.attributes)
        groups = window.pop("groups", x.shape[3] if self.is_depthwise else 1)
        filters = weights.transpose(2, 0, 1)[..., None] if self.is_depthwise else weights
        inputs = (to_nchw(each).astype("f4") for each in (x, filters))
        return to_nhwc(onnx_runtime("Conv", *inputs, group=groups, **onnx_window(**window)))


def layer(x, weights, **attributes):
    return Layer(x, weights, attributes)


LAYERS = {
    "one element": layer((1, 1, 1, 1), (1, 1, 1, 1)),
    "1x1": layer((2, 5, 7, 17), (33, 1, 1, 17)),
    "1x1 whole vectors": layer((1, 7, 7, 32), (64, 1, 1, 32)),
    "1x1 strided": layer((1, 7, 5, 7), (5, 1, 1, 7), stride=2),
    "1x1 padded": layer((1, 3, 3, 5), (17, 1, 1, 5), padding=1),
    "stem": layer((1, 17, 19, 3), (17, 3, 3, 3), stride=2, padding=((0, 1), (0, 1))),
    "7x7 stem": layer((1, 15, 15, 3), (16, 7, 7, 3), stride=2, padding=3),
    "3x3": layer((2, 9, 7, 17), (33, 3, 3, 17), padding="same"),
    "3x3 whole vectors": layer((1, 14, 14, 16), (32, 3, 3, 16), padding=1),
    "one output": layer((3, 5, 5, 7), (1, 3, 3, 7)),
    "window as large as the image": layer((1, 3, 5, 5), (7, 3, 5, 5)),
    "window larger than the image": layer((1, 2, 1, 3), (5, 5, 5, 3), padding="same"),
    "same 3": layer((1, 6, 7, 1), (3, 3, 3, 1), stride=2, padding="same"),
    "same 4": layer((1, 6, 7, 1), (3, 4, 4, 1), stride=2, padding="same"),
    "same lower 3": layer((1, 6, 7, 1), (3, 3, 3, 1), stride=2, padding="same_lower"),
    "same lower 4": layer((1, 6, 7, 1), (3, 4, 4, 1), stride=2, padding="same_lower"),
    "stride above size": layer((1, 7, 8, 3), (5, 2, 2, 3), stride=3, padding="same"),
    "dilated": layer((1, 11, 12, 5), (7, 3, 3, 5), dilation=(2, 4), padding=(2, 1)),
    "lopsided": layer((2, 8, 9, 3), (5, 2, 3, 3), stride=(1, 3), padding=((3, 0), (1, 4))),
    "groups": layer((2, 5, 6, 15), (21, 3, 3, 5), groups=3, padding=1),
    "wide groups": layer((1, 4, 5, 8), (32, 1, 1, 4), groups=2),
    "a group per channel": layer((1, 5, 5, 17), (17, 3, 3, 1), groups=17, padding=1),
    "depthwise": layer((2, 7, 9, 33), (3, 3, 33), padding="same"),
    "depthwise whole vectors": layer((1, 14, 14, 32), (3, 3, 32), stride=2, padding="same"),
    "depthwise one channel": layer((1, 5, 7, 1), (3, 3, 1)),
    "depthwise 1x1": layer((1, 3, 5, 7), (1, 1, 7)),
    "depthwise 5x5": layer((1, 4, 9, 17), (5, 5, 17), stride=(1, 2), padding=((2, 1), (0, 3))),
    "depthwise dilated": layer((1, 9, 9, 5), (3, 2, 5), dilation=(2, 4), padding=2),
    "multiplier": layer((2, 6, 5, 7), (3, 3, 21), stride=2, padding="same_lower"),
}
REPRESENTATIVE = ["1x1", "stem", "3x3", "dilated", "groups", "depthwise", "multiplier"]


def float_operands(case, dtype="float32"):
    shapes = (case.x, case.weights, (case.outputs,))
    return [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@on_backends(LAYERS, opencl=[*REPRESENTATIVE, "lopsided", "3x3 whole vectors", "depthwise 5x5"])
def test_constant_weights(backend, case):
    x, weights, bias = float_operands(case)
    result = with_constants(case.operator, x, weights, bias, **case.attributes)
    assert_close(result, case.oracle(x, weights) + bias)


@on_backends(LAYERS, opencl=["3x3", "groups", "depthwise"])
def test_run_time_weights(backend, case):
    x, weights, bias = float_operands(case)
    assert_close(case.operator(x, weights, bias, **case.attributes), case.oracle(x, weights) + bias)


def quantized_operands(case, dtype):
    """int8 as TFLite has it, with a scale per channel; uint8 with an offset in the weights too."""
    x = fv.Quantized(sample(case.x, dtype), 0.05, -7 if dtype == "int8" else 131)
    codes = sample(case.weights, dtype, seed=1)
    if dtype == "int8":
        weights = fv.Quantized(codes, np.geomspace(2e-4, 2e-2, case.outputs), 0, case.output_axis)
    else:
        weights = fv.Quantized(codes, 0.004, 119)
    return x, weights, sample((case.outputs,), "int16").astype("int32")


def exact_sums(case, x, weights):
    """Each byte of the weights is split in two, so that float32 holds every partial sum."""
    along_outputs = [-1 if axis == case.output_axis else 1 for axis in range(len(case.weights))]
    centred = weights.codes.astype(int) - np.reshape(weights.zero_point, along_outputs)
    high, low = (
        case.oracle(x.codes.astype(int) - x.zero_point, part) for part in divmod(centred, 16)
    )
    return (16 * high.astype(int) + low.astype(int)).astype("int32")


def requantized(sums, x, weights, scale, zero_point):
    factor = np.float32(x.scale) * np.float32(weights.scale) / np.float32(scale)
    return saturate(np.rint(sums.astype("f4") * factor) + zero_point, x.dtype)


def check_codes(case, x, weights, bias, call=with_constants):
    sums = exact_sums(case, x, weights) + bias
    # Wide enough for most results, so that a few saturate.
    scale = float(np.abs(sums * x.scale * weights.scale).max()) / 150
    zero_point = 3 if x.dtype == "int8" else 125
    result = call(
        case.operator, x, weights, bias, **case.attributes, scale=scale, zero_point=zero_point
    )
    assert (result.scale, result.zero_point) == (np.float32(scale), zero_point)
    assert_same(result.codes, requantized(sums, x, weights, scale, zero_point))


def at_run_time(operator, *operands, **attributes):
    return operator(*operands, **attributes)


FEW = {name: LAYERS[name] for name in REPRESENTATIVE}


@on_backends(LAYERS, opencl=REPRESENTATIVE)
def test_int8_with_scales_far_apart(backend, case):
    check_codes(case, *quantized_operands(case, "int8"))


@on_backends(LAYERS, opencl=["1x1", "stem", "depthwise"])
def test_uint8_with_zero_points(backend, case):
    check_codes(case, *quantized_operands(case, "uint8"))


@on_backends(FEW, opencl=["3x3"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantized_run_time_weights(backend, case, dtype):
    check_codes(case, *quantized_operands(case, dtype), call=at_run_time)


@on_backends(FEW, opencl=["stem"])
def test_mixed_code_types_and_a_zero_point_per_channel(backend, case):
    x, _, bias = quantized_operands(case, "uint8")
    offsets = sample((case.outputs,), "int8")
    weights = fv.Quantized(sample(case.weights, "int8"), 0.01, offsets, case.output_axis)
    check_codes(case, x, weights, bias)


@on_backends({name: LAYERS[name] for name in ("3x3", "depthwise")}, opencl=["3x3"])
@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 127), ("uint8", 0)])
def test_extreme_codes_sum_exactly(backend, case, dtype, zero_point):
    """Any two of these products overflow 16 bits."""
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    x = fv.Quantized(ends[sample(case.x, "bool").astype(int)], 1, zero_point)
    weights = fv.Quantized(ends[sample(case.weights, "bool").astype(int)], 1, zero_point)
    result = with_constants(case.operator, x, weights, **case.attributes)
    assert_same(result, exact_sums(case, x, weights))


def test_ties_of_both_signs_round_to_even_before_the_zero_point(backend):
    sums = np.arange(-11, 12)
    x = fv.Quantized(sums.astype("int8").reshape(1, 1, -1, 1), 1)
    weights = fv.Quantized(np.ones((1, 1, 1, 1), "int8"), 1)
    result = with_constants(nn.conv2d, x, weights, scale=4, zero_point=1)
    assert result.codes.ravel().tolist() == [round(total / 4) + 1 for total in sums.tolist()]


@on_backends({name: LAYERS[name] for name in ("stem", "depthwise")}, opencl=["stem"])
def test_quantized_weights_with_float_activations(backend, case):
    x, _, bias = float_operands(case)
    _, weights, _ = quantized_operands(case, "int8")
    result = with_constants(case.operator, x, weights, bias, **case.attributes)
    assert_close(result, case.oracle(x, weights.codes) * weights.scale + bias)


@on_backends({name: LAYERS[name] for name in ("3x3", "depthwise")}, opencl=["depthwise"])
def test_nan_and_infinity_reach_only_their_windows(backend, case):
    x, weights, _ = float_operands(case)
    x[0, 0, 0, 0], x[-1, -1, -1, -1] = np.nan, np.inf
    result = with_constants(case.operator, x, weights, **case.attributes)
    assert_close(result, case.oracle(x, weights))


@on("reference", "cpu")
@pytest.mark.parametrize("dilation", [2, 4])
def test_an_impulse_spreads_by_the_dilation(backend, dilation):
    x, expected = np.zeros((2, 1, 9, 9, 1), "f4")
    weights = np.arange(1, 10, dtype="f4").reshape(1, 3, 3, 1)
    taps = slice(4 - dilation, 5 + dilation, dilation)
    x[0, 4, 4], expected[:, taps, taps] = 1, weights[:, ::-1, ::-1]
    assert_close(with_constants(nn.conv2d, x, weights, dilation=dilation, padding="same"), expected)


def test_an_empty_batch(backend):
    result = with_constants(nn.conv2d, sample((0, 5, 5, 3)), sample((7, 3, 3, 3)))
    assert_same(result, np.empty((0, 3, 3, 7), "f4"))


@on("reference")
@pytest.mark.parametrize("name", ["3x3", "depthwise"])
def test_float16_accumulates_in_float32(backend, name):
    case = LAYERS[name]
    x, weights, bias = float_operands(case, "float16")
    result = case.operator(x, weights, bias, **case.attributes)
    assert_close(result, case.oracle(x, weights) + bias, "float16")
