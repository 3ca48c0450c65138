"""Operators that take or give indices, against NumPy."""

import numpy as np
import pytest
from operator_checks import assert_close, assert_same, on, on_backends, sample

import foveal as fv
from foveal import nn

WITHOUT_OPENCL = on("reference", "cpu")


@WITHOUT_OPENCL
def test_other_gathers(backend):
    x, picks = sample((3, 5, 19)), sample((3, 5, 21), "int32") % 19
    assert_same(nn.gather_elements(x, picks, -1), np.take_along_axis(x, picks, -1))
    assert_same(nn.gather(x, picks, 2, batch_dims=2), np.take_along_axis(x, picks, -1))
    rows = np.int64([[2, 4], [-1, 0], [2, -5]])
    assert_same(nn.gather_nd(x, rows), x[[2, 2, 2], [4, 0, 0]])
    assert_same(nn.gather(x, np.zeros((0, 2), "i4")), np.zeros((0, 2, 5, 19), "f4"))


COMBINATIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@on_backends(
    {name: name for name in ("replace", *COMBINATIONS)},
    opencl=["add"],
    reference_only=["mul", "min"],
)
def test_repeated_indices_are_applied_in_order(backend, case):
    x, updates = sample((9, 7, 5)), sample((3, 100, 5))
    indices = sample((3, 100, 2), "int32") % np.int32([9, 6])
    expected = x.copy()
    for place, update in zip(
        map(tuple, indices.reshape(-1, 2)), updates.reshape(-1, 5), strict=True
    ):
        expected[place] = COMBINATIONS.get(case, lambda _, new: new)(expected[place], update)
    assert_same(nn.scatter_nd(x, indices, updates, combine=case), expected)


@WITHOUT_OPENCL
def test_scatter_with_fewer_lines_than_the_tensor(backend):
    x, indices, updates = sample((4, 6, 5)), sample((2, 9, 3), "int32") % 6, sample((2, 9, 3))
    expected = x.copy()
    np.put_along_axis(expected[:2, :, :3], indices, updates, 1)
    assert_same(nn.scatter_elements(x, indices, updates, 1), expected)
    assert_same(nn.scatter_elements(x, indices[:, :0], updates[:, :0], 1), x)


RANKINGS = {
    "classes": ((2, 300), "float32", 5, -1, True),
    "a whole sort with ties": ((641,), "int8", 641, 0, False),
    "many": ((20_000,), "float32", 200, 0, True),
    "first axis": ((130, 3), "uint64", 7, 0, True),
    "doubles": ((3, 9), "float64", 9, 1, False),
    "none": ((3, 4), "float32", 0, 1, True),
}


@on_backends(RANKINGS, opencl=["classes"])
def test_top_k(backend, case):
    shape, dtype, k, axis, largest = case
    x = sample(shape, dtype)
    keys = (-x if x.dtype.kind == "f" else ~x) if largest else x
    order = np.argsort(keys, axis, kind="stable").take(range(k), axis)
    values, indices = nn.top_k(x, k, axis, largest=largest)
    assert_same(indices, order.astype("i4"))
    assert_same(values, np.take_along_axis(x, order, axis))


@WITHOUT_OPENCL
def test_top_k_of_special_floats(backend):
    x = np.float32([0, np.inf, -np.nan, -0.0, -np.inf, np.nan, 0, -1])
    assert_same(nn.top_k(x, 8, largest=False)[1], np.argsort(x, kind="stable").astype("i4"))


def rows_with_nan():
    """NaN first, in the middle, last, everywhere and nowhere."""
    x = sample((5, 61))
    x[0, 0] = x[1, 30] = x[2, 60] = x[3] = np.nan
    return x


@on_backends({"argmax": (nn.arg_max, np.argmax), "argmin": (nn.arg_min, np.argmin)}, ["argmax"])
def test_nan_wins_as_in_numpy(backend, case):
    operator, oracle = case
    x = rows_with_nan()
    assert_same(operator(x), oracle(x, -1).astype("i4"))
    fused = fv.jit(lambda traced: operator(nn.relu(traced), 0))(x.T)
    assert_same(fused, oracle(np.maximum(x, 0), -1).astype("i4"))


@WITHOUT_OPENCL
def test_ties_go_to_the_first_or_the_last(backend):
    x = sample((3, 70, 5), "uint8") // 64
    assert_same(nn.arg_max(x, 1), x.argmax(1).astype("i4"))
    assert_same(nn.arg_max(x, 1, last=True), 69 - x[:, ::-1].argmax(1).astype("i4"))


SCANS = {
    "short": ((3, 7), "float32", 1),
    "three levels": ((1100,), "int32", 0),
    "first axis": ((70, 19), "float32", 0),
    "empty": ((0, 2), "int64", 0),
}


@on_backends(SCANS, opencl=["short"])
def test_cumsum(backend, case):
    shape, dtype, axis = case
    x = sample(shape, dtype)
    assert_close(nn.cumsum(x, axis), x.cumsum(axis, dtype))
    backwards = np.flip(np.flip(x, axis).cumsum(axis, dtype), axis) - x
    assert_close(nn.cumsum(x, axis, exclusive=True, reverse=True), backwards)


@WITHOUT_OPENCL
def test_nan_reaches_only_later_totals(backend):
    assert_close(nn.cumprod(rows_with_nan()), rows_with_nan().cumprod(-1))


@on_backends({m: m for m in ("edge", "reflect", "symmetric", "wrap")}, opencl=["reflect"])
def test_padding_wider_than_the_tensor(backend, case):
    x, widths = sample((3, 1, 21)), [(7, 8), (2, 0), (3, 30)]
    assert_same(nn.pad(x, widths, mode=case), np.pad(x, widths, case))


@WITHOUT_OPENCL
def test_repetition(backend):
    x = sample((3, 1, 5))
    assert_same(nn.tile(x, (2, 3, 7)), np.tile(x, (2, 3, 7)))
    assert_same(nn.broadcast_to(x, (2, 3, 4, 5)), np.broadcast_to(x, (2, 3, 4, 5)))


@WITHOUT_OPENCL
def test_products_and_sums_of_squares_and_of_codes(backend):
    x, codes = sample((3, 5, 19)), sample((4, 9), "int8")
    assert_close(nn.prod(x, (0, 2)), x.prod((0, 2)))
    assert_close(nn.sum_squares(x, -1), (x * x).sum(-1))
    total = nn.sum(fv.Quantized(codes, 0.25, 3), 1, scale=2.0, zero_point=-5)
    assert_same(total.codes, (np.rint((codes.astype(int) - 3).sum(1) / 8) - 5).astype("i1"))


X, INDICES = sample((3, 4)), np.zeros((3, 4), "i4")
MISTAKES = {
    "plain integers": lambda: nn.gather(X, X),
    "batch_dims=1": lambda: nn.gather(X, INDICES.T, 1, batch_dims=1),
    "do not fit": lambda: nn.gather_elements(X, INDICES.T, 1),
    "too many": lambda: nn.gather_nd(X, INDICES),
    "updates must have shape": lambda: nn.scatter_nd(X, INDICES[:, :1], X[:2]),
    "combine must be": lambda: nn.scatter_elements(X, INDICES, X, combine="mean"),
    "k=5": lambda: nn.top_k(X, 5),
    "no elements": lambda: nn.arg_max(X[:, :0]),
    "does not stretch": lambda: nn.broadcast_to(X, (1, 4)),
    "empty axis": lambda: nn.pad(X[:0], [(1, 0), (0, 0)], mode="edge"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_named(message):
    with pytest.raises(fv.InputError, match=message):
        MISTAKES[message]()


@pytest.mark.parametrize("length", [1, 8, 9, 64, 65, 77])
def test_running_totals_about_the_ends_of_blocks(length):
    x = np.random.default_rng(length).integers(-9, 9, (length, length), "i4")
    for axis in range(2):
        np.testing.assert_array_equal(nn.cumsum(x, axis), x.cumsum(axis))
        np.testing.assert_array_equal(nn.cumsum(x, axis, exclusive=True), x.cumsum(axis) - x)
