"""`precision="float16"`: what is rounded, what is not, and that it is so on every back end."""

import numpy as np
from operator_checks import assert_same, sample

import foveal as fv
from foveal import nn


def rounded(x):
    return x.astype(np.float16).astype(np.float32)


def in_half(function, **options):
    return fv.jit(function, precision="float16", **options)


def test_operands_and_results_of_layers_are_rounded(backend):
    # These sums are exact in float32, so their order cannot move a rounding.
    rng = np.random.default_rng(0)
    x = (rng.integers(-5000, 5000, (9, 16)) / 64).astype(np.float32)
    first, second = (rng.integers(-4, 5, (n, 16)).astype(np.float32) for n in (16, 5))
    bias = np.full(16, 40.015625, np.float32)
    found = in_half(lambda x: nn.dense(nn.relu(nn.dense(x, first, bias)), second))(x)
    hidden = np.maximum(rounded(rounded(x) @ first.T + bias), 0)
    assert_same(found, rounded(hidden @ second.T))


def test_sums_are_kept_in_float32(backend):
    x = np.ones((1, 6000), np.float32)
    assert_same(in_half(lambda x: nn.dense(x, np.ones((4, 6000), "f4")))(x), x[:, :4] * 6000)


def test_arithmetic_outside_layers_is_untouched(backend):
    x = sample((7, 9))
    assert_same(in_half(lambda x: x * 1e6 + 1e-6)(x), x * np.float32(1e6) + np.float32(1e-6))


def test_a_layer_whose_weights_overflow_a_half_stays_in_float32(backend):
    x, weights = np.eye(4, dtype=np.float32), np.full((4, 4), 1e5 + 1, np.float32)
    assert_same(in_half(lambda x: nn.dense(x, weights))(x), weights)


def test_only_halves_are_stored_and_conversions_cost_no_kernel():
    def block(x):
        x = nn.max_pool(nn.relu(nn.conv2d(x, sample((8, 3, 3, 3)), padding=1)), 3, stride=2)
        y = nn.relu(nn.conv2d(x, sample((8, 3, 3, 8)), padding=1))
        x = nn.relu(x + nn.conv2d(y, sample((8, 3, 3, 8)), padding=1))
        return nn.conv2d(x, sample((4, 1, 1, 8)))

    kernels = in_half(block, backends="reference").explain(sample((1, 9, 9, 3))).kernels
    assert [each.results.split("[")[0] for each in kernels] == ["float16"] * 4 + ["float32"]


def test_a_layer_stores_halves_for_one_that_reads_them_in_another_order():
    def block(x):
        heads = (nn.dense(x, sample((12, 8))) + 0.3).reshape(5, 3, 4).transpose(1, 0, 2)
        return heads @ heads.transpose(0, 2, 1)

    kernels = in_half(block, backends="reference").explain(sample((5, 8))).kernels
    assert kernels[0].results == "float16[5, 12]"
