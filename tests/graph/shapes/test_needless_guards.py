"""Common idioms trace once for all lengths, whichever comes first."""

import numpy as np
import onnx
import pytest
from formats.onnx_builder import Builder
from formats.onnx_models import onnx_runtime, with_open_axes

import foveal as fv

OPEN_END = 2**63 - 1


def side(g, x, axis):
    return g("Gather", g("Shape", x), [axis])


def shape(g, *sides):
    return g("Concat", *sides, axis=0)


def expanded(g, x):
    """As PyTorch exports `x[:, None].expand(batch, 2, length, -1)`."""
    sides = shape(g, side(g, x, 0), [2], side(g, x, 1), [-1])
    one = onnx.numpy_helper.from_array(np.int64([1]))
    ones = g("ConstantOfShape", g("Shape", sides), value=one)
    kept = g("Where", g("Equal", sides, g("Mul", ones, -1)), ones, sides)
    return g("Expand", g("Unsqueeze", x, [1]), kept)


def scaled_length(g, x, *steps):
    length = g("Cast", side(g, x, 1), to=onnx.TensorProto.FLOAT)
    for operator, *operands in steps:
        length = g(operator, length, *map(np.float32, operands))
    return g("Slice", x, [0], g("Cast", length, to=onnx.TensorProto.INT64), [1])


def volume_halved(g, x):
    square = g("MatMul", x, g("Transpose", x, perm=[0, 2, 1]))
    half = g("Mul", g("Cast", g("Size", square), to=onnx.TensorProto.FLOAT), np.float32([0.5]))
    return g("Slice", g("Reshape", square, [-1]), [0], g("Cast", half, to=onnx.TensorProto.INT64))


def padded_to_a_multiple(g, x):
    missing = g("Mod", g("Sub", [4], g("Mod", side(g, x, 1), [4])), [4])
    padded = g("Pad", x, shape(g, [0], missing), None, [1])
    return g("Reshape", padded, shape(g, side(g, x, 0), g("Div", side(g, padded, 1), [4]), [16]))


IDIOMS = {
    "heads": lambda g, x: g("Reshape", x, shape(g, side(g, x, 0), side(g, x, 1), [2, -1])),
    "rows": lambda g, x: g("Reshape", x, [-1, 4]),
    "copied sides": lambda g, x: g("Reshape", x, [0, -1]),
    "squeeze": lambda g, x: g("Squeeze", g("ReduceSum", x, [2]), [2]),
    "expand": expanded,
    "shift": lambda g, x: g("Slice", x, [2], [OPEN_END], [1]),
    "prefix": lambda g, x: g("Slice", x, [0], [3], [1]),
    "sliding window": lambda g, x: g("Slice", x, [-3], [OPEN_END], [1]),
    "last": lambda g, x: g("Gather", x, -1, axis=1),
    "reverse": lambda g, x: g("Slice", x, [-1], [-OPEN_END], [1], [-1]),
    "half": lambda g, x: g("Slice", x, [0], g("Div", g("Sub", side(g, x, 1), [1]), [2]), [1]),
    "float floor": lambda g, x: scaled_length(g, x, ("Mul", 0.5), ("Floor",)),
    "float ceiling": lambda g, x: scaled_length(g, x, ("Div", 3), ("Ceil",)),
    "float cast": lambda g, x: scaled_length(g, x, ("Div", 3)),
    "float volume": volume_halved,
    "windows": padded_to_a_multiple,
    "scores": lambda g, x: g("Softmax", g("MatMul", x, g("Transpose", x, perm=[0, 2, 1]))),
}
SHAPES = [(1, 1), (3, 7), (1, 2), (2, 2), (4, 1), (2, 12), (1, 3)]


def assert_right_for(calls, content):
    model, rng = fv.load(content, backends="reference"), np.random.default_rng(0)
    for shapes in calls:
        arrays = [rng.standard_normal((*each, 4), np.float32) for each in shapes]
        (expected,) = onnx_runtime(content, *arrays)
        np.testing.assert_allclose(model(*arrays), expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("first", range(3))
@pytest.mark.parametrize("idiom", IDIOMS)
def test_sides_of_one_and_equal_sides_are_ordinary(idiom, first, traces):
    g = Builder()
    y = g("Neg", IDIOMS[idiom](g, g.input(np.zeros((2, 5, 4), np.float32))))
    assert_right_for(
        [[each] for each in SHAPES[first:] + SHAPES[:first]], with_open_axes(g.finish(y)[0], [0, 1])
    )
    assert len(traces) == 1


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("window", [OPEN_END, 3])
def test_an_empty_cache_is_ordinary(order, window, traces):
    g = Builder()
    new, past = (g.input(np.zeros((2, 5, 4), np.float32)) for _ in range(2))
    keys = g("Concat", g("Slice", past, [-window], [OPEN_END], [1]), new, axis=1)
    y = g("Softmax", g("MatMul", new, g("Transpose", keys, perm=[0, 2, 1])))
    lengths = [(1, 1, 0), (2, 5, 0), (1, 1, 1), (3, 3, 3), (2, 1, 9)][::order]
    assert_right_for(
        [[(b, n), (b, p)] for b, n, p in lengths], with_open_axes(g.finish(y)[0], [0, 1])
    )
    assert len(traces) == 1
