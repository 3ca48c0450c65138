"""Float sums keep their tolerance at any length. Equal terms are a running sum's worst case."""

import numpy as np
import pytest
from operator_checks import assert_close, on, sample, with_constants

import foveal as fv
from foveal import nn


def nearly_flat(shape, level=0.7, noise=1e-3):
    return (level + noise * sample(shape)).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((700, 900, 3), (0, 1)), ((3, 700, 900), (1, 2)), ((200_003, 16), 0), ((3_000_017,), None)],
)
def test_a_mean_in_any_layout(backend, shape, axes):
    x = np.full(shape, 0.7, np.float32)
    assert_close(nn.mean(x, axes), x.mean(axes, np.float64), np.float32)


@on("cpu", "opencl")
def test_sums_of_run_time_lengths(backend):
    total = fv.jit(lambda x: nn.sum(x, (1, 2)))
    for height, width in [(5, 7), (9, 4), (64, 65), (700, 911), (2, 100_001), (3, 3)]:
        x = nearly_flat((2, height, width, 8), noise=1e-5)
        assert_close(total(x), x.sum((1, 2), np.float64), np.float32)


def test_what_is_not_finite_survives_the_carries(backend):
    x = np.ones((50_000, 5), np.float32)
    x[3, 0], x[40_000, 1], x[7, 2], x[(9, 30_000), 3] = np.inf, -np.inf, np.nan, (np.inf, -np.inf)
    x[:, 4] = 1e35
    np.testing.assert_array_equal(nn.sum(x, 0), [np.inf, -np.inf, np.nan, np.nan, np.inf])


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize(("level", "noise"), [(0.95, 1e-3), (3000, 0.02)])
def test_instance_norm_of_a_nearly_flat_image(backend, axis, level, noise):
    x = np.ascontiguousarray(np.moveaxis(nearly_flat((1, 500, 700, 3), level, noise), -1, axis))
    wide, pixels = x.astype(np.float64), (2, 3) if axis == 1 else (1, 2)
    expected = wide - wide.mean(pixels, keepdims=True)
    expected /= np.sqrt(wide.var(pixels, keepdims=True) + 1e-5)
    assert_close(nn.group_norm(x, axis=axis), expected, np.float32)


@pytest.mark.parametrize("place", [0, 384, 767])
def test_one_huge_channel_costs_the_others_of_a_layer_norm_no_digits(backend, place):
    x = sample((4, 768))
    x[:, place] = 1e4
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    np.testing.assert_allclose(nn.layer_norm(x), expected, rtol=5e-6)


def test_softmax_over_a_large_vocabulary(backend):
    x = np.zeros((250_001, 2), np.float32)
    x[0] = 0.3
    powers = np.exp(x.astype(np.float64))
    assert_close(nn.softmax(x, 0), powers / powers.sum(0), np.float32)


def test_a_pool_over_a_whole_frame(backend):
    x = np.full((1, 400, 600, 8), 0.7, np.float32)
    assert_close(nn.average_pool(x, (400, 600)), x[:, :1, :1])


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 100_003, 9), (40, 20_000, 48)])
def test_a_long_matrix_product(backend, rows, depth, columns):
    x = np.full((rows, depth), 0.7, np.float32)
    weights = np.linspace(0.1, 0.3, columns, dtype=np.float32)[:, None].repeat(depth, 1)
    expected = x.astype(np.float64) @ weights.T
    assert_close(with_constants(nn.dense, x, weights), expected, np.float32)
    assert_close(nn.matmul(x, weights.T), expected, np.float32)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_deep_convolution(backend, stride):
    x = np.full((1, 10, 10, 2048), 0.7, np.float32)
    levels = np.linspace(0.1, 0.3, 32, dtype=np.float32)
    weights = np.broadcast_to(levels[:, None, None, None], (32, 3, 3, 2048)).copy()
    found = with_constants(nn.conv2d, x, weights, stride=stride)
    expected = np.broadcast_to(levels.astype(np.float64) * x[0, 0, 0, 0] * 9 * 2048, found.shape)
    assert_close(found, expected, np.float32)


def test_products_of_many_factors(backend):
    x = np.full(200_000, 1.00001, np.float32)
    assert_close(nn.prod(x), x.prod(dtype=np.float64), np.float32)
    assert_close(nn.cumprod(x[:20_000]), x[:20_000].cumprod(dtype=np.float64), np.float32)


@on("cpu", "opencl")
def test_many_updates_of_one_element(backend):
    count, zeros = 4000, np.zeros(2, np.float32)
    updates = np.full(count, 0.7, np.float32)
    found = nn.scatter_elements(zeros, np.ones(count, np.int32), updates, combine="add")
    assert_close(found, [0, updates.sum(dtype=np.float64)], np.float32)


@on("cpu", "opencl")
def test_the_mean_of_a_large_region(backend):
    x, box = np.full((1, 300, 300, 4), 0.7, np.float32), np.float32([[1, 1, 299, 299]])
    assert_close(nn.roi_align(x, box, np.int32([0]), 1), x[:, :1, :1])
