"""Layers that pass rows through line buffers give what they give one after another."""

import tracemalloc

import numpy as np
import pytest

import foveal as fv
from foveal import nn
from foveal.backends.cpu.templates import depth_first


def inverted_residual(rng, channels, wide, size, expands, **window):
    first, taps, last = (
        rng.standard_normal(shape, np.float32) / 4
        for shape in [(wide, 1, 1, channels), (size, size, wide), (channels, 1, 1, wide)]
    )
    steps = [
        lambda x: nn.clip(nn.conv2d(x, first), 0, 6),
        lambda x: nn.relu(nn.depthwise_conv2d(x, taps, **window)),
        lambda x: nn.conv2d(x, last),
    ]

    def block(x):
        result = x
        for step in steps[not expands :]:
            result = step(result)
        return result + x if result.shape == x.shape else result

    return block


@pytest.mark.parametrize("seed", range(10))
def test_a_random_block_is_one_kernel_and_right_at_any_size(seed, monkeypatch):
    monkeypatch.setattr(depth_first, "_crowds_the_cache", lambda *_: True)
    monkeypatch.setattr(depth_first, "_pays", lambda *_: True)
    rng = np.random.default_rng(seed)
    channels, wide, expands = int(rng.integers(5, 20)), int(rng.integers(20, 70)), seed % 3 > 0
    window = {
        "stride": int(rng.integers(1, 3)),
        "dilation": int(rng.integers(1, 3)),
        "padding": ["same", "valid", 2][rng.integers(3)],
    }
    block = inverted_residual(rng, channels, wide, int(rng.choice([3, 5])), expands, **window)
    fused = fv.jit(block, threads=3)
    for extents in [(2, 19, 23), (3, 41, 13)][: 1 + seed % 2]:
        x = rng.standard_normal((*extents, channels if expands else wide), np.float32)
        np.testing.assert_allclose(fused(x), fv.jit(block, backends="reference")(x), atol=2e-4)
        assert len(fused.explain(x).kernels) == 1


def test_the_wide_tensors_are_never_stored():
    rng = np.random.default_rng(0)
    block = fv.jit(inverted_residual(rng, 16, 96, 3, True, padding=1), threads=2)
    x = rng.standard_normal((1, 200, 100, 16), np.float32)
    block.explain(x)
    tracemalloc.start()
    block(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes * 96 / 16 / 2
