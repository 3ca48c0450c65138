"""Attention and norms as exporters spell them: each is one kernel, and agrees with NumPy."""

import numpy as np
import pytest
from operator_checks import assert_close, on, sample
from scipy import special

import foveal as fv
from foveal import nn

LOWEST = float(np.finfo("f4").min)


class InNumpy:
    """The operators that the spellings below use, in float64."""

    where, sqrt, exp = map(staticmethod, (np.where, np.sqrt, np.exp))
    tanh, broadcast_to = map(staticmethod, (np.tanh, np.broadcast_to))
    mean, sum, max = map(staticmethod, (np.mean, np.sum, np.max))

    @staticmethod
    def einsum(equation, operands):
        return np.einsum(equation, *operands)

    @staticmethod
    def softmax(x, axis=-1):
        with np.errstate(invalid="ignore"):
            return special.softmax(x, axis)


def heads(x, count=4):
    return x.reshape(*x.shape[:2], count, -1).transpose(0, 2, 1, 3)


def scores_of(q, k):
    return heads(q) @ heads(k).transpose(0, 1, 3, 2)


def bert(nn, q, k, v, mask):
    return nn.softmax(scores_of(q, k) / 3 + mask[:, None, :1]) @ heads(v)


def scaled_on_both_sides(nn, q, k, v, mask):
    hiding = nn.where(mask[:, None] > 0.2, 0.0, -np.inf) + nn.where(
        mask[:, None, :, :1] > 0, 0.0, -np.inf
    )
    weights = nn.softmax((heads(q) * 0.6) @ (heads(k).transpose(0, 1, 3, 2) * 0.6) + hiding)
    return nn.where(weights != weights, 0.0, weights) @ heads(v)


def filled(nn, q, k, v, mask):
    is_seen = np.tri(q.shape[1], k.shape[1], dtype=bool)
    return nn.softmax(nn.where(is_seen, scores_of(q, k), LOWEST)) @ heads(v)


def stacked_as_matrices(nn, q, k, v, mask):
    q, k, v = (heads(x).reshape(-1, x.shape[1], x.shape[2] // 4) for x in (q, k, v))
    scores = (q @ k.transpose(0, 2, 1)).reshape(-1, 4, *mask.shape[1:]) + mask[:, None]
    return nn.softmax(scores.reshape(-1, *mask.shape[1:])) @ v


def capped(nn, q, k, v, mask):
    return nn.softmax(nn.tanh(scores_of(q, k) / 5) * 5) @ heads(v) + 1


def with_repeated_heads(nn, q, k, v, mask):
    def repeated(x):
        x = heads(x[..., : x.shape[2] // 2], 2)[:, :, None]
        return nn.broadcast_to(x, (len(x), 2, 2, *x.shape[3:])).reshape(len(x), 4, *x.shape[3:])

    return nn.softmax(heads(q) @ repeated(k).transpose(0, 1, 3, 2)) @ repeated(v)


def by_einsum(nn, q, k, v, mask):
    q, k, v = (x.reshape(*x.shape[:2], 4, -1) for x in (q, k, v))
    return nn.einsum("bhij,bjhc->bihc", [nn.softmax(nn.einsum("bihd,bjhd->bhij", [q, k])), v])


SPELLINGS = bert, scaled_on_both_sides, filled, stacked_as_matrices, capped, with_repeated_heads


def operands(queries, keys, batch=2):
    shapes = (queries, 72), (keys, 72), (keys, 80), (queries, keys)
    return [sample((batch, *shape), "f4", seed) / 4 for seed, shape in enumerate(shapes)]


def assert_agrees(jitted, spelling, given):
    assert_close(jitted(*given), spelling(InNumpy, *(x.astype("f8") for x in given)), "f4")


def kernels_with(operator, jitted, given):
    return [each for each in jitted.explain(*given).kernels if operator in each.operators]


@on("cpu")
@pytest.mark.parametrize("spelling", [*SPELLINGS, by_einsum])
@pytest.mark.parametrize(("queries", "keys"), [(37, 101), (1, 30)])
def test_spelled_out_attention_is_one_kernel(backend, spelling, queries, keys):
    jitted, given = fv.jit(lambda *x: spelling(nn, *x)), operands(queries, keys)
    assert_agrees(jitted, spelling, given)
    assert len(kernels_with("softmax", jitted, given)) == 1


@on("cpu")
@pytest.mark.parametrize("spelling", [bert, scaled_on_both_sides])
def test_spelled_out_attention_serves_every_length(backend, spelling):
    jitted = fv.jit(lambda *x: spelling(nn, *x))
    for shape in [
        (20, 30, 2),
        (40, 50, 3),
        (1, 1, 1),
        (4, 200, 1),
        (5, 15, 2),
        (70, 16, 1),
        (9, 3, 2),
    ]:
        assert_agrees(jitted, spelling, operands(*shape))


@on("cpu", "opencl")
def test_a_mask_that_is_spread_from_vectors_is_never_stored(backend):
    def two_layers(nn, x, places):
        mask = nn.where(places[:, None, :, None] >= places[:, None, None], 0.0, -np.inf)
        for _ in range(2):
            attended = nn.softmax(scores_of(x, x) + mask) @ heads(x)
            x = attended.transpose(0, 2, 1, 3).reshape(x.shape)
        return x

    jitted = fv.jit(lambda *x: two_layers(nn, *x))
    given = [operands(150, 150)[0], np.arange(300, dtype="f4").reshape(2, 150)]
    assert_agrees(jitted, two_layers, given)
    assert [each.results for each in jitted.explain(*given).kernels] == [
        "float32[2, 150, 4, 18]"
    ] * 2


@on("cpu", "opencl")
def test_a_query_that_sees_nothing_gives_nan_where_the_model_would(backend):
    q, k, v, mask = operands(20, 20)
    mask[0], q[1, 3] = -np.inf, np.nan
    result = fv.jit(lambda *x: bert(nn, *x))(q, k, v, mask)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(bert(InNumpy, q, k, v, mask)))


@on("opencl")
@pytest.mark.parametrize("spelling", [scaled_on_both_sides, with_repeated_heads])
def test_spelled_out_attention_is_fused_on_a_gpu_too(backend, spelling):
    jitted, given = fv.jit(lambda *x: spelling(nn, *x)), operands(37, 101)
    assert_agrees(jitted, spelling, given)
    assert len(kernels_with("softmax", jitted, given)) == 1


@on("cpu")
def test_weights_that_are_returned_too_are_stored_and_limited(backend):
    def both(q, k, v):
        weights = nn.softmax(scores_of(q, k))
        return weights, weights @ heads(v)

    q, k, v, _ = operands(300, 300)
    assert_close(fv.jit(both)(q, k, v)[0], InNumpy.softmax(scores_of(q.astype("f8"), k)), "f4")
    limits = fv.Limits(tensor_bytes=1_000_000, total_bytes=2_000_000)
    fv.jit(lambda *x: both(*x)[1], limits=limits)(q, k, v)
    with pytest.raises(fv.InputError, match="over the limit"):
        fv.jit(both, limits=limits)(q, k, v)


def layer_norm(nn, x, skip, axis):
    centred = (x := x + skip) - nn.mean(x, axis, keepdims=True)
    return centred / nn.sqrt(nn.mean(centred**2, axis, keepdims=True) + 1e-5) * 2 + 1


def rms_norm(nn, x, skip, axis):
    return x * (1 / nn.sqrt(nn.mean(x * x, axis, keepdims=True) + 1e-5)) * skip


def softmax(nn, x, skip, axis):
    return nn.softmax(x + skip, axis)


def softmax_by_hand(nn, x, skip, axis):
    powers = nn.exp(x - nn.max(x, axis, keepdims=True))
    return powers / nn.sum(powers, axis, keepdims=True)


ROWS = [((3, 5, 197), 2), ((2, 40, 3), 2), ((2, 19, 50), 1), ((1000,), 0), ((2, 6, 5), 1)]


NORMS = {
    f"{spelling.__name__} {number}": (spelling, *rows)
    for spelling in (layer_norm, rms_norm, softmax, softmax_by_hand)
    for number, rows in enumerate(ROWS)
}
ON_A_GPU = ["layer_norm 0", "layer_norm 2", "rms_norm 3", "softmax 1", "softmax_by_hand 4"]


@pytest.mark.parametrize(
    ("backend", "name"),
    [*(("cpu", name) for name in NORMS), *(("opencl", name) for name in ON_A_GPU)],
    indirect=["backend"],
)
def test_a_norm_is_one_kernel_with_its_residual(backend, name):
    spelling, shape, axis = NORMS[name]
    given = [sample(shape, "f4", seed) for seed in range(2)]
    jitted = fv.jit(lambda *x: spelling(nn, *x, axis))
    assert_agrees(jitted, lambda nn, *x: spelling(nn, *x, axis), given)
    assert len(jitted.explain(*given).kernels) == 1


@on("cpu", "opencl")
@pytest.mark.parametrize(("spelling", "axis"), [(layer_norm, 2), (softmax, 2), (softmax, 1)])
def test_a_norm_serves_every_shape(backend, spelling, axis):
    jitted = fv.jit(lambda *x: spelling(nn, *x, axis))
    for shape in [(2, 20, 30), (3, 21, 40), (1, 1, 1), (2, 3, 15), (1, 70, 16), (2, 2, 300)]:
        given = [sample(shape, "f4", seed) for seed in range(2)]
        assert_agrees(jitted, lambda nn, *x: spelling(nn, *x, axis), given)
