"""`dense` and `matmul` against NumPy, in float64 or in exact integers."""

import numpy as np
import pytest
from operator_checks import (
    assert_close,
    assert_same,
    on,
    on_backends,
    sample,
    saturate,
    with_constants,
)

import foveal as fv
from foveal import nn

DENSE = {
    "vector": ((7,), (5, 7)),
    "one row": ((1, 130), (101, 130)),
    "rows": ((17, 33), (7, 33)),
    "stack": ((2, 3, 5), (33, 5)),
    "one input": ((3, 1), (17, 1)),
    "one output": ((5, 17), (1, 17)),
    "no rows": ((0, 5), (3, 5)),
    "no inputs": ((3, 0), (5, 0)),
}

MATMUL = {
    "matrices": ((17, 33), (33, 7)),
    "wide": ((9, 5), (5, 70)),
    "vectors": ((33,), (33,)),
    "vector first": ((5,), (3, 5, 17)),
    "vector last": ((3, 7, 5), (5,)),
    "stacks": ((3, 5, 7), (3, 7, 17)),
    "stacks broadcast": ((2, 1, 3, 5), (3, 5, 7)),
    "outer product": ((5, 1), (1, 7)),
    "no depth": ((3, 0), (0, 5)),
    "no columns": ((3, 5), (5, 0)),
}


@on_backends(DENSE, opencl=["one row", "rows"])
def test_dense(backend, case):
    x, weights, bias = sample(case[0]), sample(case[1], seed=1), sample(case[1][:1])
    expected = x.astype("f8") @ weights.T + bias
    assert_close(with_constants(nn.dense, x, weights, bias), expected, "float32")
    assert_close(nn.dense(x, weights, bias), expected, "float32")


@on_backends(MATMUL, opencl=["matrices", "stacks broadcast"])
def test_matmul(backend, case):
    a, b = sample(case[0]), sample(case[1], seed=1)
    expected = a.astype("f8") @ b
    assert_close(with_constants(nn.matmul, a, b), expected, "float32")
    assert_close(nn.matmul(a, b), expected, "float32")


@on("reference", "cpu")
def test_a_constant_on_the_left_and_one_tensor_on_both_sides(backend):
    a, b = sample((5, 17)), sample((17, 17))
    assert_close(fv.jit(lambda x: a @ x)(b), a.astype("f8") @ b, "float32")
    assert_close(fv.jit(lambda x: x @ x.T)(b), b.astype("f8") @ b.T, "float32")


@on("reference", "cpu")
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "int64", "float64"])
def test_plain_types_multiply_as_in_numpy(backend, dtype):
    a, b = sample((5, 7), dtype), sample((7, 17), dtype)
    assert_close(with_constants(nn.matmul, a, b), a @ b)


@on("reference", "cpu")
def test_a_float_bias_is_not_cut_to_the_integers_that_it_joins(backend):
    x, weights = np.array([[1, 2]], "int16"), np.array([[3, 4]], "int16")
    assert_same(nn.dense(x, weights, np.float32([0.5])), np.float32([[11.5]]))


@on_backends(DENSE, opencl=["one row", "rows"])
def test_quantized_dense_with_scales_far_apart(backend, case):
    outputs = case[1][0]
    scales = np.geomspace(1e-3, 1e-1, outputs).astype("f4")
    x = fv.Quantized(sample(case[0], "int8"), 0.5, -3)
    weights = fv.Quantized(sample(case[1], "int8", seed=1), scales)
    bias = fv.Quantized(sample((outputs,), "int16").astype("int32"), scales * 0.5)
    sums = (x.codes.astype(int) + 3) @ weights.codes.T + bias.codes
    quanta = sums.astype("f4") * (np.float32(0.5) * scales / np.float32(11))
    result = with_constants(nn.dense, x, weights, bias, scale=11, zero_point=5)
    assert_same(result.codes, saturate(np.rint(quanta) + 5, "int8"))


@on_backends(MATMUL, opencl=["matrices"])
def test_quantized_matmul_gives_int32_without_a_scale(backend, case):
    a = fv.Quantized(sample(case[0], "uint8"), 0.1, 200)
    b = fv.Quantized(sample(case[1], "uint8", seed=1), 0.2, 17)
    expected = np.asarray((a.codes.astype("int32") - 200) @ (b.codes.astype("int32") - 17))
    assert_same(with_constants(nn.matmul, a, b), expected)
    assert_same(nn.matmul(a, b), expected)


def test_quantized_matmul_with_a_scale_per_column(backend):
    scales = np.geomspace(1e-3, 1e-1, 17).astype("f4")
    a = fv.Quantized(sample((5, 7), "int8"), 1)
    b = fv.Quantized(sample((7, 17), "int8"), scales, axis=-1)
    quanta = (a.codes.astype(int) @ b.codes).astype("f4") * (scales / np.float32(8))
    assert_same(with_constants(nn.matmul, a, b, scale=8).codes, saturate(np.rint(quanta), "int8"))


@on("reference")
def test_float16_sums_pass_the_range_of_float16(backend):
    a = np.float16([[200] * 8 + [-200] * 8])
    assert_same(nn.matmul(a, np.full((16, 1), 200, "f2")), np.zeros((1, 1), "f2"))


@pytest.mark.parametrize("depth", [511, 513])
def test_sums_of_16_bit_codes_are_exact_on_both_sides_of_int32(backend, depth):
    x, weights = sample((5, depth), "int16"), sample((19, depth), "int8")
    x[0], weights[0] = -(2**15), -128
    bias = sample((19,), "int32").astype("int64") * 99
    totals = with_constants(nn.dense, fv.Quantized(x, 1.0), fv.Quantized(weights, 1.0), bias)
    assert_same(totals, x.astype("int64") @ weights.T + bias)
