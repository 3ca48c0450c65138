"""Spectra, distinct slices and deformed windows, beyond the few shapes of ONNX's own cases."""

import numpy as np
import pytest
from formats.onnx_builder import Builder
from formats.samples import floats, positive
from operator_checks import assert_close, assert_same, on, on_backends

import foveal as fv


def run(operator, x, *constants, **attributes):
    graph = Builder()
    content = graph.model({graph(operator, graph.input(x), *constants, **attributes): x})
    return fv.load(content)(x)


def as_pairs(numbers):
    return np.stack([numbers.real, numbers.imag], -1).astype(np.float32)


@on_backends({"one": 1, "prime": 37, "mixed": 2 * 19 * 5, "long": 1024}, opencl=["mixed"])
def test_fourier_transforms_of_any_length(backend, case):
    """The signal is cut or filled up to each length."""
    x = floats(2, 200, 3, 2)
    expected = np.fft.fft(x.astype("f8") @ [1, 1j], case, axis=1)
    assert_close(run("DFT", x, np.int64(case), np.int64(1)), as_pairs(expected))


@on("cpu")
@pytest.mark.parametrize("length", [17, 18, 40])
def test_one_sided_transforms(backend, length):
    x, spectrum = floats(3, 18, 1), floats(3, 12, 2)
    forward = run("DFT", x, np.int64(length), onesided=1)
    assert_close(forward, as_pairs(np.fft.rfft(x[..., 0], length)))
    back = run("DFT", spectrum, np.int64(length), onesided=1, inverse=1)
    assert_close(back[..., 0], np.fft.irfft(spectrum @ [1, 1j], length), np.float32)


CALLS = {
    "STFT": (floats(2, 700), [np.int64(160), positive(256)], {}),
    "Col2Im": (
        floats(2, 18, 16),
        [np.int64([7, 9]), np.int64([3, 2])],
        {"strides": [2, 2], "pads": [1, 0, 1, 0], "dilations": [1, 2]},
    ),
    "DeformConv": (
        floats(2, 4, 6, 7),
        [floats(6, 2, 3, 2), 2 * floats(2, 24, 3, 6), floats(6), positive(2, 12, 3, 6)],
        {
            "group": 2,
            "offset_group": 2,
            "strides": [2, 1],
            "pads": [1, 0, 1, 1],
            "dilations": [1, 2],
        },
    ),
}


@on_backends({name: name for name in CALLS}, opencl=["Col2Im", "DeformConv"])
def test_against_onnx_runtime(backend, case):
    (x, constants, attributes), graph = CALLS[case], Builder()
    ((result, expected),) = graph.results(graph(case, graph.input(x), *constants, **attributes))
    assert_close(result, expected)


@on("cpu")
@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize(("shape", "axis"), [((300,), {}), ((5, 140), {"axis": -1})])
def test_unique(backend, shape, axis, is_sorted):
    graph, x = Builder(), np.sign(floats(*shape)) if axis else np.rint(9 * floats(*shape))
    outputs = graph("Unique", graph.input(x), outputs=4, sorted=is_sorted, **axis)
    for result, expected in graph.results(*outputs):
        assert_same(result, expected)


def test_an_integer_to_a_float_power_is_not_rounded_to_float32():
    graph = Builder()
    power = graph("Pow", graph.input(np.int32([3, 4097, 46339])), np.float32(2))
    assert_same(*graph.results(power)[0])


def test_padding_with_the_largest_integer():
    graph = Builder()
    padded = graph("Pad", graph.input(np.int64([1, 2])), np.int64([1, 1]), np.int64(2**63 - 1))
    assert_same(*graph.results(padded)[0])


def test_gemm_of_integers_keeps_their_type():
    result = run("Gemm", np.int32([[1, 2]]), np.int32([[1, 0], [2, 1]]), np.int32([3, 4]), beta=2.0)
    assert_same(result, np.int32([[11, 10]]))
