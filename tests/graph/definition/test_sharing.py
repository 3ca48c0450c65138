"""Nodes that are alike share their definition, and constants their contents; no others do."""

import gc
import weakref

import numpy as np
import pytest

import foveal as fv
from foveal import nn
from foveal.graph.build import apply, make_node
from foveal.graph.definition.definitions import RECENT_DEFINITIONS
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


def test_attributes_whose_hashes_collide_each_share_their_own_definition():
    assert hash(-1) == hash(-2)
    nodes = [make_node(movement.concatenate, [WEIGHTS] * 2, axis) for axis in (-1, -2, -1, -2)]
    assert [node.output.shape for node in nodes[:2]] == [(10, 40), (20, 20)]
    assert [node.definition for node in nodes[:2]] == [node.definition for node in nodes[2:]]


def test_a_definition_lasts_while_a_node_uses_it_and_little_longer():
    def reshaped(extent):
        return make_node(movement.reshape, np.zeros((extent, 3, 7), np.int16), (-1,))

    kept, dropped = reshaped(1), weakref.ref(reshaped(2).definition)
    for extent in range(RECENT_DEFINITIONS):
        reshaped(3 + extent)
    gc.collect()
    assert dropped() is None
    assert reshaped(1).definition is kept.definition


@pytest.mark.parametrize("scales", [([1, 2], [10, 20]), ([1.000001], [1.000004])])
def test_constants_of_equal_codes_keep_their_own_scales(scales):
    codes = np.arange(1, 7, dtype=np.int8).reshape(2, 3)
    constants = [fv.Quantized(codes, each) for each in scales]
    function = fv.jit(lambda x: [x + nn.dequantize(each) for each in constants])
    for found, each in zip(function(np.zeros((2, 3), np.float32)), scales, strict=True):
        np.testing.assert_array_equal(found, codes * np.array(each, np.float32)[:, None])
