"""Nodes that are alike share their definition, and constants their contents; no others do."""

import numpy as np
import pytest

import foveal as fv
from foveal import nn
from foveal.graph.build import apply, make_node
from foveal.graph.graph import constant
from foveal.ops.nn import elementwise, movement

WEIGHTS = np.arange(200, dtype=np.float32).reshape(10, 20)


def prepared(weights, factor):
    return apply(elementwise.multiply, apply(movement.transpose, weights), factor).data


def test_weights_are_prepared_once_while_something_holds_them():
    weights = constant(WEIGHTS)
    first = prepared(weights, 2.0)
    assert prepared(weights, 2.0) is first
    np.testing.assert_array_equal(prepared(weights, 3.0), WEIGHTS.T * 3)
    np.testing.assert_array_equal(prepared(constant(-WEIGHTS), 2.0), WEIGHTS.T * -2)


@pytest.mark.parametrize(("one", "other"), [(0.0, -0.0), (1, 1.0), (1, True)])
def test_attributes_that_only_compare_equal_are_told_apart(one, other):
    def definition(fill):
        return make_node(movement.pad, WEIGHTS, [(1, 1), (0, 0)], fill).definition

    assert definition(one) is definition(one)
    assert definition(one) is not definition(other)


@pytest.mark.parametrize("scales", [([1, 2], [10, 20]), ([1.000001], [1.000004])])
def test_constants_of_equal_codes_keep_their_own_scales(scales):
    codes = np.arange(1, 7, dtype=np.int8).reshape(2, 3)
    constants = [fv.Quantized(codes, each) for each in scales]
    function = fv.jit(lambda x: [x + nn.dequantize(each) for each in constants])
    for found, each in zip(function(np.zeros((2, 3), np.float32)), scales, strict=True):
        np.testing.assert_array_equal(found, codes * np.array(each, np.float32)[:, None])
