"""Long graphs give the right answer, for work that grows with their length and no faster."""

import cProfile
import gc

import numpy as np
import pytest
from formats.onnx_models import onnx_runtime

import foveal as fv
from benchmarks.long_models import INPUT, SHAPES, long_model


def calls_to_load(shape, nodes):
    """Unlike a time, this is the same on every machine."""
    content = long_model(shape, nodes)
    gc.collect()  # An earlier model would lend the constants that it has folded.
    with cProfile.Profile() as profile:
        fv.load(content)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_nodes_take_about_ten_times_the_work(shape):
    calls_to_load(shape, 3)
    assert calls_to_load(shape, 200) < 13 * calls_to_load(shape, 20)


@pytest.mark.parametrize(
    ("shape", "nodes"), [("constants", 1500), ("reshapes", 1500), ("one concatenation", 150)]
)
def test_long_graphs_agree_with_onnx_runtime(shape, nodes):
    content = long_model(shape, nodes)
    (expected,) = onnx_runtime(content, INPUT)
    np.testing.assert_array_equal(fv.load(content)(INPUT), expected)
