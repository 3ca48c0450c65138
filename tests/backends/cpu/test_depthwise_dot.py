"""Depthwise sums by dot products have the reference's bits, whatever the window and the codes."""

import numpy as np
import pytest

import foveal as fv


@pytest.mark.parametrize("seed", range(16))
def test_a_random_depthwise_layer_is_exact(seed):
    rng = np.random.default_rng(seed)
    dtype = ["int8", "uint8"][seed % 2]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max

    def codes(*shape):
        zero_point = int(rng.choice([low, high, (low + high + 1) // 2, rng.integers(low, high)]))
        return fv.Quantized(rng.integers(low, high, shape, dtype, endpoint=True), 0.1, zero_point)

    channels, (height, width) = int(rng.choice([8, 19, 48])), rng.choice([1, 2, 3, 3, 5, 7], 2)
    weights, bias = codes(height, width, channels), rng.integers(-9999, 9999, channels, np.int32)
    window = {
        "stride": int(rng.integers(1, 3)),
        "dilation": int(rng.integers(1, 3)),
        "padding": ["same", "valid", 1][rng.integers(3)],
    }

    def layer(x):
        return fv.nn.depthwise_conv2d(x, weights, bias, **window)

    x = codes(2, 15, 17, channels)
    np.testing.assert_array_equal(fv.jit(layer)(x), fv.jit(layer, backends="reference")(x))
