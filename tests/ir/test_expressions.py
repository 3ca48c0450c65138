import numpy as np
import pytest

from foveal.core.dtypes import FLOAT32, INT8, INT32, UINT8
from foveal.ir import intrinsics
from foveal.ir.arithmetic import cast, clamp, const, op
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Var
from foveal.ir.tensor import Tensor, const_tensor, reduce, stage
from foveal.ir.traverse import substitute


def test_equal_expressions_are_one_object():
    x = Var("x", FLOAT32)
    assert (x * 2 + 1) is (2 * x + 1)
    assert const(0.0, FLOAT32) is not const(-0.0, FLOAT32)


def test_only_exact_simplifications_are_made():
    x, code = Var("x", FLOAT32), Var("code", UINT8)
    assert x * 1 is x
    assert x + 0 is not x, "-0.0 + 0.0 is 0.0"
    assert (x + 1) + 1 is not x + 2
    assert cast(clamp(cast(code, INT32), 0, 255), UINT8) is code
    assert cast(cast(code, INT8), INT32) is not cast(code, INT32)
    assert (code + 1).bounds == (0, 255), "it may wrap"


def test_mixed_types_and_truth_values_are_errors():
    x = Var("x", FLOAT32)
    with pytest.raises(TypeError, match="cast first"):
        x + Var("n", INT32)
    with pytest.raises(TypeError, match="select"):
        bool(x < 0)


def test_depth_has_no_limit():
    x = total = Var("x", FLOAT32)
    for _ in range(5000):
        total = total + x
    assert substitute(total, {x: const(1, FLOAT32)}).value == 5001


def test_extents_may_be_known_only_at_run_time():
    height, width = Var("height", bounds=(1, 2**31)), Var("width", bounds=(1, 2**31))
    image = Tensor((height, width), INT32)
    sums = stage((height,), lambda y: reduce("add", [width], lambda x: image[y, x]))
    for shape in [(3, 5), (1, 9)]:
        array = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
        found = evaluate(sums, {image: array}, {height: shape[0], width: shape[1]})
        np.testing.assert_array_equal(found, array.sum(axis=1))


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_portable_expansions_are_within_a_few_units_in_the_last_place(name):
    rng = np.random.default_rng(0)
    any_float = rng.integers(0, 2**32, 100_000, np.uint32).view(np.float32)
    special = [0, -0.0, np.inf, -np.inf, np.nan, 88.72, 88.73, -103.9, 1, 1e-45]
    x = np.concatenate([any_float, rng.normal(0, 2, 100_000), special], dtype=np.float32)
    source = const_tensor(x)
    found = evaluate(stage(x.shape, lambda i: intrinsics.expand(op(name, source[i]))))
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(found, expected, rtol=5e-7, atol=3e-45)


@pytest.mark.parametrize("dot", intrinsics.DOT_PRODUCTS.values(), ids=intrinsics.DOT_PRODUCTS)
def test_dot_products_multiply_the_elements_of_two_words(dot):
    words = np.random.default_rng(1).integers(-(2**31), 2**31, (2, 500), np.int32)
    left, right = const_tensor(words[0]), const_tensor(words[1])
    found = evaluate(stage((500,), lambda i: dot(left[i], right[i])))
    products = words[0].view(dot.left.numpy).astype(np.int64) * words[1].view(dot.right.numpy)
    np.testing.assert_array_equal(found, products.reshape(500, -1).sum(axis=1).astype(np.int32))
