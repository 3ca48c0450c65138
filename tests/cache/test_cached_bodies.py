"""A body that was lowered before is not lowered again, and no other body takes its kernels."""

import cv2
import numpy as np
import pytest
from cache.starts import assert_right, new_start
from formats.onnx_builder import Builder
from formats.onnx_models import with_open_axes

import foveal as fv

pytestmark = pytest.mark.usefixtures("entry_folder")

IMAGE = np.random.default_rng(0).integers(0, 256, (37, 53), np.uint8)
X = np.random.default_rng(1).standard_normal((1, 16, 24, 24), np.float32)


def network(seed, ceiling=6, stride=1, free_axes=()):
    """Its layers take the Winograd, map, product and recurrence templates."""
    random, g = np.random.default_rng(seed), Builder()

    def weights(*shape):
        return random.standard_normal(shape, np.float32) / 8

    y = g("Conv", g.input(X), weights(32, 16, 3, 3), weights(32), pads=[1] * 4)
    y = g("Clip", y, np.float32(0), np.float32(ceiling))
    y = g("Conv", y, weights(32, 1, 3, 3), group=32, strides=[stride] * 2)
    y = g("Transpose", g("ReduceMax", y, np.array([3]), keepdims=0), perm=[2, 0, 1])
    content, (expected,) = g.finish(
        g("GRU", y, weights(1, 48, 32), weights(1, 48, 16), hidden_size=16)
    )
    return with_open_axes(content, free_axes) if free_axes else content, expected


def start(model):
    content, expected = model
    with new_start() as done:
        assert_right(fv.load(content)(X), expected)
    return done


@pytest.mark.parametrize("free_axes", [(), (0, 2)])
def test_a_retrained_model_is_only_packed_again(free_axes):
    assert "lower" in start(network(0, free_axes=free_axes))
    assert start(network(1, free_axes=free_axes)) == {"read", "trace", "plan"}


@pytest.mark.parametrize("change", [{"ceiling": 1}, {"stride": 2}], ids=str)
def test_another_layer_is_lowered(change):
    start(network(0))
    assert "lower" in start(network(0, **change))


def test_a_users_operator_is_known_by_what_it_computes():
    def run(centre):
        @fv.cv.stencil(size=3)
        def sharpen(p):
            return centre * p[0, 0] - p[-1, 0] - p[1, 0]

        with new_start() as done:
            result = sharpen(IMAGE, border="replicate")
        taps = np.array([[-1], [centre], [-1]])
        expected = cv2.filter2D(IMAGE, -1, taps, borderType=cv2.BORDER_REPLICATE)
        np.testing.assert_array_equal(result, expected)
        return "lower" in done

    assert [run(3), run(3), run(4), run(3)] == [True, False, True, False]
