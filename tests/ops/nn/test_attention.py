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


@on_backends(CASES, opencl=["grouped", "blind queries", "one query", "float16"])
def test_attention(backend, case):
    given, options = case
    assert_close(nn.attention(*given, **options), expected(*given, **options), given[0].dtype)


def test_no_keys_give_zeros(backend):
    assert_close(nn.attention(*operands(keys=0)), np.zeros((2, 4, 9, 11), "f4"))


@on("cpu", "opencl")
def test_a_hidden_key_spoils_nothing(backend):
    q, k, v = operands()
    mask = np.arange(19) != 3
    wanted = expected(q, k, v, mask)
    k[..., 3, :] = np.nan
    assert_close(nn.attention(q, k, v, mask), wanted, "f4")


@on("cpu", "opencl")
def test_changing_shapes(backend):
    for batch, shared, queries, keys in [(1, 2, 5, 5), (2, 2, 1, 6), (3, 2, 7, 40), (3, 4, 2, 2)]:
        given = operands((batch, 4), (batch, shared), queries, keys)
        assert_close(nn.attention(*given, causal=True), expected(*given, causal=True), "f4")


@on("cpu")
@pytest.mark.parametrize("seed", range(12))
def test_random_shapes_and_masks_are_one_kernel(backend, seed):
    rng = np.random.default_rng(seed)
    heads, group = rng.integers(1, 4), rng.choice([1, 1, 3, 9])
    queries, keys = rng.choice([1, 4, 5, 17, 49, 130]), rng.choice([2, 7, 16, 97, 200])
    depth, columns = rng.choice([3, 16, 40, 64]), rng.choice([2, 16, 24, 80])
    shapes = (heads * group, queries, depth), (heads, keys, depth), (heads, keys, columns)
    given = [rng.standard_normal((2, *shape), "f4") for shape in shapes]
    mask = rng.standard_normal([(queries, keys), (2, 1, 1, keys), (queries, 1)][seed % 3], "f4")
    given.append([mask, mask > 0, mask.astype("f2")][seed // 3 % 3])
    attend = fv.jit(lambda *each: nn.attention(*each, causal=seed % 2 == 0))
    assert_close(attend(*given), expected(*given, causal=seed % 2 == 0), "f4")
    assert len(attend.explain(*given).kernels) == 1


@on("cpu", "opencl")
@pytest.mark.parametrize("queries", [1, 20])
def test_keys_and_values_beyond_the_last_that_is_seen_may_hold_anything(backend, queries):
    q, k, v = operands(queries=queries, keys=300)
    mask = (np.arange(300) > 20) & (np.arange(300) < 150)
    wanted = expected(q, k, v, mask)
    k[..., ~mask, :] = v[..., ~mask, :] = np.nan
    assert_close(nn.attention(q, k, v, mask), wanted, "f4")


@on("cpu", "opencl")
@pytest.mark.parametrize("queries", [1, 6])
def test_the_error_does_not_grow_with_the_keys(backend, queries):
    q, k = np.zeros((queries, 2), "f4"), np.zeros((3_000_000, 2), "f4")
    k[0], q[:] = 0.3, 1  # So that the other powers are not whole numbers.
    np.testing.assert_allclose(nn.attention(q, k, np.full_like(k, 0.1)), 0.1, rtol=5e-6)


@on("cpu", "opencl")
def test_scores_take_no_memory_and_no_limit_counts_them(backend):
    given = operands((2,), (2,), 700, 700)
    limits = fv.Limits(tensor_bytes=100_000, total_bytes=400_000)
    attend = fv.jit(lambda *qkv: nn.attention(*qkv, causal=True), limits=limits)
    assert_close(attend(*given), expected(*given, causal=True), "f4")
    with pytest.raises(fv.InputError, match="tensor_bytes"):
        fv.jit(nn.attention, limits=limits, backends="reference")(*given)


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
