"""Minimal filtering gives the direct sums: at every size, and around extreme values too."""

import numpy as np
import pytest
from scipy.signal import correlate

import foveal as fv
from foveal.backends.cpu.templates import winograd


@pytest.fixture
def sides(monkeypatch):
    """The side of the tiles of each convolution that takes this path."""
    used, launch = [], winograd._WinogradNest.launch
    monkeypatch.setattr(
        winograd._WinogradNest,
        "launch",
        lambda tiles: used.append(tiles._form.results) or launch(tiles),
    )
    return used


def convolved(x, weights, bias):
    x = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]).astype(np.float64)
    planes = [correlate(x, taps[None], "valid", "direct") for taps in weights]
    return np.concatenate(planes, -1) + bias


def layer(rng, inputs, outputs):
    weights = rng.standard_normal((outputs, 3, 3, inputs), np.float32)
    return weights, rng.standard_normal(outputs, np.float32)


@pytest.mark.parametrize(
    ("shape", "outputs", "side"),
    [((1, 7, 7, 256), 96, 2), ((2, 13, 30, 37), 41, 4), ((1, 61, 34, 24), 16, 4)],
)
def test_results_are_near_the_exact_sums(shape, outputs, side, sides):
    rng = np.random.default_rng(outputs)
    x, (weights, bias) = rng.standard_normal(shape, np.float32), layer(rng, shape[-1], outputs)
    found = fv.jit(lambda x: fv.nn.relu(fv.nn.conv2d(x, weights, bias, padding=1)) - x[..., :1])(x)
    expected = np.maximum(convolved(x, weights, bias), 0) - x[..., :1]
    np.testing.assert_allclose(found, expected, atol=5e-6 * np.abs(expected).max())
    assert sides == [side]


def test_what_is_not_finite_reaches_only_its_own_windows(sides):
    rng = np.random.default_rng(0)
    x, (weights, bias) = rng.standard_normal((1, 18, 19, 32), np.float32), layer(rng, 32, 32)
    x[0, 5, 6, 3], x[0, 17, 18, 0], x[0, 11, 0, 31] = np.nan, np.inf, -np.inf
    found = fv.jit(lambda x: fv.nn.conv2d(x, weights, bias, padding=1))(x)
    np.testing.assert_allclose(found, convolved(x, weights, bias), atol=1e-3)
    assert sides


@pytest.mark.parametrize(("shape", "outputs"), [((1, 7, 7, 256), 96), ((1, 22, 27, 37), 41)])
def test_an_extreme_value_costs_other_pixels_no_accuracy(shape, outputs, sides):
    rng = np.random.default_rng(3)
    weights, bias = layer(rng, shape[-1], outputs)
    weights[::2, 0] = 0  # These channels meet a value above them only through the transform.
    convolve = fv.jit(lambda x: fv.nn.conv2d(x, weights, bias, padding=1))
    for value in (30, -100, 300, 1e3, -9999, 1e6, 1e20, 9.96921e33):
        x = rng.standard_normal(shape, np.float32)
        for channels in (slice(None), 5, 0):
            x[0, rng.integers(shape[1]), rng.integers(shape[2]), channels] = value
        expected = convolved(x, weights, bias)
        errors = np.abs(convolve(x) - expected).max(-1) / np.abs(expected).max(-1)
        assert errors.max() < 5e-5, value
    assert len(sides) == 1


@pytest.mark.parametrize("filling", [0, np.nan, np.inf, -9999])
def test_a_region_without_data(filling, sides):
    rng = np.random.default_rng(4)
    x, (weights, bias) = rng.standard_normal((1, 30, 29, 32), np.float32), layer(rng, 32, 32)
    x[0, 3:21, 6:] = filling
    found = fv.jit(lambda x: fv.nn.conv2d(x, weights, bias, padding=1))(x)
    with np.errstate(invalid="ignore"):
        expected = convolved(x, weights, bias)
    largest = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(-1, keepdims=True)
    np.testing.assert_allclose(found / (largest + 1), expected / (largest + 1), atol=5e-5)
    assert sides


def test_any_extents_and_any_number_of_threads_give_the_same(sides):
    rng = np.random.default_rng(1)
    weights, bias = layer(rng, 32, 40)
    one, many = (
        fv.jit(lambda x: fv.nn.conv2d(x, weights, bias, padding=1), threads=n) for n in (1, 3)
    )
    for extents in [(2, 20, 21), (3, 30, 47), (2, 2, 3), (4, 9, 5)]:
        x = rng.standard_normal((*extents, 32), np.float32)
        np.testing.assert_allclose(one(x), convolved(x, weights, bias), atol=1e-3)
        np.testing.assert_array_equal(many(x), one(x))
    assert len(sides) == 4


def test_layers_that_share_a_kernel_keep_their_weights_around_a_nan(sides):
    rng = np.random.default_rng(2)
    x, layers = rng.standard_normal((1, 18, 19, 32), np.float32), [layer(rng, 32, 32) for _ in "ab"]
    x[0, 5, 6, 3] = np.nan
    layers = [(np.asfortranarray(weights), bias) for weights, bias in layers]
    for weights, _ in layers:
        weights.flags.writeable = False  # So that it is not copied into another order.
    found = fv.jit(lambda x: [fv.nn.conv2d(x, *each, padding=1) for each in layers])(x)
    for result, each in zip(found, layers, strict=True):
        np.testing.assert_allclose(result, convolved(x, *each), atol=1e-3)
    assert len(sides) == 1
