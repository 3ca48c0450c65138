"""`attention` against its formula in float64, with SciPy's softmax."""

import numpy as np
import pytest
from operator_checks import assert_close, on, on_backends, sample
from scipy.special import softmax

import foveal as fv
from foveal import nn


def expected(q, k, v, mask=None, causal=False, scale=None):
    q, k, v = (x.astype("f8") for x in (q, k, v))
    if q.ndim > 2:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        queries, keys = scores.shape[-2:]
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    is_blind = np.isneginf(scores).all(-1, keepdims=True)
    return np.where(is_blind, 0, softmax(np.where(is_blind, 0, scores), -1)) @ v


def operands(stack=(2, 4), shared=(2, 4), queries=9, keys=19, dtype="float32"):
    shapes = (*stack, queries, 8), (*shared, keys, 8), (*shared, keys, 11)
    return [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]


CASES = {
    "plain": (operands(), {}),
    "matrices": (operands((), ()), {"scale": 0.7}),
    "grouped": (operands(shared=(2, 2)), {"causal": True, "mask": sample((2, 1, 1, 19), "bool")}),
    "one query": (operands((6,), (1,), 1, 300), {"causal": True}),
    "more queries than keys": (operands(keys=4), {"causal": True}),
    "no queries": (operands(queries=0), {}),
    "added mask": (operands(), {"mask": sample((4, 9, 19))}),
    "blind queries": (operands(), {"mask": np.where(sample((9, 1), "bool"), 0, -np.inf)}),
    "float16": (operands(dtype="float16"), {"causal": True}),
    "float64": (operands(dtype="float64"), {"scale": 500}),
}


@on_backends(CASES, opencl=["grouped", "blind queries"])
def test_attention(backend, case):
    given, options = case
    assert_close(nn.attention(*given, **options), expected(*given, **options), given[0].dtype)


@on("reference", "cpu")
def test_no_keys_give_zeros(backend):
    assert_close(nn.attention(*operands(keys=0)), np.zeros((2, 4, 9, 11), "f4"))


@on("cpu")
def test_a_hidden_key_spoils_nothing(backend):
    q, k, v = operands()
    mask = np.arange(19) != 3
    wanted = expected(q, k, v, mask)
    k[..., 3, :] = np.nan
    assert_close(nn.attention(q, k, v, mask), wanted, "f4")


@on("cpu")
def test_changing_shapes(backend):
    for batch, shared, queries, keys in [(1, 2, 5, 5), (2, 2, 1, 6), (3, 2, 7, 40), (3, 4, 2, 2)]:
        given = operands((batch, 4), (batch, shared), queries, keys)
        assert_close(nn.attention(*given, causal=True), expected(*given, causal=True), "f4")


@on("cpu")
def test_scores_that_overflow_the_cache_are_computed_once(backend):
    given = operands((2, 4), (2, 4), 300, 300)
    attend = fv.jit(lambda *qkv: nn.attention(*qkv, causal=True), threads=1)
    assert_close(attend(*given), expected(*given, causal=True), "f4")
    packings, products, softmax_passes = 2, 2, 3
    assert len(attend.explain(*given).kernels) == packings + products + softmax_passes


Q, K, V = operands()
MISTAKES = {
    "floats of one type": (Q, K.astype("f2"), V),
    "one rank": (Q, K[0], V[0]),
    "only in heads and length": (Q, K[:1], V[:1]),
    "only in depth": (Q, K, V[:, :, 1:]),
    "a multiple of the 3": (Q, K[:, :3], V[:, :3]),
    "booleans or floats": (Q, K, V, np.ones(19, "i4")),
    "does not stretch": (Q, K, V, np.ones((2, 1, 1, 1, 19), bool)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes(message):
    with pytest.raises(fv.InputError, match=message):
        nn.attention(*MISTAKES[message])
