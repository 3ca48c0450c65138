"""Elementwise operators against NumPy, and the float32 rule for quantized operands."""

import numpy as np
import pytest
from operator_checks import (
    assert_same,
    every_code,
    on,
    on_backends,
    sample,
    saturate,
    with_constants,
)

import foveal as fv
from foveal import nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:test_elementwise")

BINARY = {
    name: (getattr(nn, name), getattr(np, name))
    for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")
}

BROADCASTS = {
    **{f"first, {n} channels": ((n,), (2, 3, n)) for n in (1, 3, 5, 16)},
    "second": ((2, 3, 17), (2, 1, 1)),
    "both": ((5, 1), (3, 1, 7)),
    "scalars": ((), ()),
    "empty": ((0, 3), (1, 3)),
}


@on_backends(BROADCASTS, opencl=["first, 5 channels", "both"])
@pytest.mark.parametrize("name", ["subtract", "divide"])
def test_broadcasting_keeps_the_order_of_operands(backend, case, name):
    operator, oracle = BINARY[name]
    a, b = sample(case[0]), sample(case[1], seed=1)
    np.testing.assert_allclose(operator(a, b), np.asarray(oracle(a, b)), rtol=1e-6, strict=True)


@on_backends(BINARY, opencl=["divide", "maximum", "minimum"])
def test_every_pair_of_special_floats(backend, case):
    operator, oracle = case
    x = np.float32([0, -0.0, 1, -4, 2**100, -(2**100), np.inf, -np.inf, np.nan])
    assert_same(operator(x[:, None], x), oracle(x[:, None], x))


def by_the_rule(function, a, b, scale, zero_point):
    first, second = ((q.codes.astype("f4") - q.zero_point) * np.float32(q.scale) for q in (a, b))
    code = function(first, second) / np.float32(scale) + np.float32(zero_point)
    return saturate(np.rint(np.where(np.isnan(code), zero_point, code)), a.dtype)


@on_backends(BINARY, opencl=["add", "multiply", "divide"])
def test_every_pair_of_uint8_codes(backend, case):
    operator, oracle = case
    a = fv.Quantized(every_code("uint8")[:, None], 0.0235, 121)
    b = fv.Quantized(every_code("uint8"), 0.0471, 3)
    result = operator(a, b, scale=0.0567, zero_point=77)
    assert_same(result.codes, by_the_rule(oracle, a, b, 0.0567, 77))


ADDITIONS = {
    "ties": ("int8", (0.5, 0), (0.5, 0), (1, 1)),
    "near ties": ("int8", (0.1, -128), (0.3, 127), (0.2, -3)),
    "scales far apart": ("uint8", (1e-3, 255), (10, 128), (7, 128)),
}


@on_backends(ADDITIONS, opencl=["ties", "near ties"])
def test_add_of_every_pair_of_whole_tensors(backend, case):
    dtype, first, second, (scale, zero_point) = case
    left, right = np.meshgrid(every_code(dtype), every_code(dtype))
    a, b = fv.Quantized(left, *first), fv.Quantized(right, *second)
    result = nn.add(a, b, scale=scale, zero_point=zero_point)
    assert_same(result.codes, by_the_rule(np.add, a, b, scale, zero_point))


def test_int16_codes_with_a_constant(backend):
    a = fv.Quantized(sample((33, 17), "int16"), 1e-3, -500)
    b = fv.Quantized(sample((17,), "int16"), 3e-4, 9)
    result = with_constants(nn.subtract, a, b, scale=1.1e-3, zero_point=1001)
    assert_same(result.codes, by_the_rule(np.subtract, a, b, 1.1e-3, 1001))


@on("reference", "cpu")
def test_division_of_codes_by_zero(backend):
    a, b = fv.Quantized(np.int8([5, -5, 0]), 1), fv.Quantized(np.int8([2]), 1, 2)
    assert nn.divide(a, b, scale=1, zero_point=7).codes.tolist() == [127, -128, 7]


@on("reference", "cpu")
def test_a_number_beside_codes_is_a_real_value(backend):
    assert nn.add(fv.Quantized(np.int8([1, 2]), 0.5), 1.5, scale=0.5).codes.tolist() == [4, 5]


def test_where_gives_a_number_the_type_of_the_other_branch(backend):
    condition, x = sample((5, 1), "bool"), sample((7,), "int8")
    assert_same(nn.where(condition, -1, x), np.where(condition, -1, x))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32"])
def test_integer_division_is_exact_to_the_ends_of_each_type(backend, dtype):
    limits = np.iinfo(dtype)
    ends = [limits.min + n for n in range(4)] + [limits.max - n for n in range(4)]
    drawn = np.random.default_rng(0).integers(limits.min, limits.max, 40)
    values = np.array([*ends, *range(-4, 5), *drawn, *drawn // 3]).astype(dtype)
    a, b = (each.ravel() for each in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(fv.jit(lambda x, y: x // y)(a, b), a // b)
        np.testing.assert_array_equal(fv.jit(lambda x, y: x % y)(a, b), a % b)
