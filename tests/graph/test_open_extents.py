"""Stages with open extents serve every shape, and mean what those for one shape would."""

import numpy as np
import pytest

import foveal as fv
from foveal.core.dtypes import FLOAT32
from foveal.core.types import TensorType
from foveal.graph.build import make_node
from foveal.graph.definitions import Stages
from foveal.graph.graph import Value
from foveal.ir.evaluate import evaluate
from foveal.ir.traverse import resolve
from foveal.ops.nn import convolution, elementwise, matrix, movement, pooling


def floats(*shape):
    return Value(TensorType(tuple(map(int, shape)), FLOAT32))


def random_call(random):
    shape = [*random.integers(0, 7, 3), 4]
    x, size = floats(*shape), random.integers(1, 4, 2).tolist()
    travel = {
        "stride": random.integers(1, 4, 2).tolist(),
        "dilation": int(random.integers(1, 3)),
        "padding": ["valid", "same", "same_lower", [[1, 0], [0, 2]]][random.integers(4)],
    }
    other = [random.choice([n, n, n, 1, 3]) for n in shape[random.integers(4) :]]
    return [
        (convolution.conv2d, (x, floats(6, *size, 2), floats(6)), {**travel, "groups": 2}),
        (convolution.depthwise_conv2d, (x, floats(*size, 8)), travel),
        (pooling.max_pool, (x, size), {**travel, "ceil_mode": bool(random.integers(2))}),
        (matrix.dense, (x, floats(3, 4)), {}),
        (elementwise.subtract, (floats(*other), x), {}),
        (movement.transpose, (x, random.permutation(4)), {}),
    ][random.integers(6)]


def sized_stages(operator, args, kwargs):
    arguments = operator.bind(*args, **kwargs)
    inputs = [each for each in args if isinstance(each, Value)]
    arguments.update({n: inputs.index(v) for n, v in arguments.items() if isinstance(v, Value)})
    return Stages(operator, arguments, [each.type for each in inputs])


def test_they_give_the_values_reads_and_errors_of_stages_for_one_shape():
    random, opened = np.random.default_rng(0), 0
    for _ in range(400):
        operator, args, kwargs = random_call(random)
        try:
            sized = sized_stages(operator, args, kwargs)
        except fv.InputError:
            with pytest.raises(fv.InputError, match=r"^(?!.*extent)"):
                make_node(operator, *args, **kwargs)
            continue
        node = make_node(operator, *args, **kwargs)
        arrays = [random.standard_normal(each.shape, np.float32) for each in node.inputs]
        shared = node.definition.stages
        found, expected = (
            evaluate(each.results[0], dict(zip(each.placeholders, arrays, strict=True)), extents)
            for each, extents in ((shared, node.extents), (sized, {}))
        )
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)
        assert node.output.shape == expected.shape
        assert node.access.is_view <= sized.access.is_view
        loads = [resolve(each, node.extents) for each in node.access.reads.values()]
        assert sorted(loads) == sorted(sized.access.reads.values())
        opened += bool(node.extents)
    assert opened > 100


def test_shapes_share_them_whether_or_not_their_sides_are_equal():
    weights = floats(8, 3, 3, 4)
    shapes = (2, 9, 9, 4), (5, 30, 17, 4)
    one, other = (make_node(convolution.conv2d, floats(*s), weights, padding=1) for s in shapes)
    assert one.definition.stages is other.definition.stages
    assert other.output.shape == (5, 30, 17, 8)
