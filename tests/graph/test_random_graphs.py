"""Seeded random graphs, optimised and fused, against their operators evaluated one by one."""

import random

import pytest
from graph_checks import graph_of, operator_by_operator
from operator_checks import assert_close, assert_same, sample

import foveal as fv
from foveal import nn

CHANNELS = [1, 3, 5, 8, 17]


def window(choose):
    return {"stride": choose.choice([1, 1, 2]), "padding": choose.choice(["same", "same_lower"])}


def widths(choose):
    return [(0, 0), *[(choose.randint(0, 2), choose.randint(0, 1)) for _ in range(3)]]


def moved(choose, x):
    """A step that floats and codes both take."""
    return choose.choice(
        [
            lambda: x.transpose(0, *choose.sample([1, 2, 3], 3)),
            lambda: x.reshape(x.shape[0], x.shape[2], x.shape[1], -1),
            lambda: x[:, ::-1, :: choose.randint(1, 2)],
            lambda: nn.pad(x, widths(choose), choose.choice([0, 1])),
            lambda: nn.concatenate([x, nn.relu(x)], choose.randint(1, 3)),
            lambda: nn.max_pool(x, choose.randint(2, 3), **window(choose)),
            lambda: nn.average_pool(x, 2, **window(choose)),
            lambda: nn.mean(x, choose.choice([1, (1, 2)]), keepdims=True),
            lambda: nn.clip(x, -1, 2),
        ]
    )()


def float_step(choose, x, peer):
    channels, size = x.shape[3], choose.choice([1, 3])
    filters = sample((choose.choice([*CHANNELS, channels]), size, size, channels))
    mean, root, gamma, beta = sample((4, channels))
    return choose.choice(
        [
            lambda: nn.conv2d(x, filters / (size * channels**0.5), **window(choose)),
            lambda: nn.depthwise_conv2d(x, filters[0] / size, beta, **window(choose)),
            lambda: nn.batch_norm(x, mean, 1 + root**2, gamma, beta),
            lambda: x + peer,
            lambda: x * nn.sigmoid(peer),
            lambda: nn.softmax(x, choose.randint(1, 3)),
            lambda: sample(x.shape[choose.randint(1, 4) :]) - x,
        ]
    )()


def quantized_step(choose, x, peer):
    channels, size = x.shape[3], choose.choice([1, 3])
    filters = sample((choose.choice([*CHANNELS, channels]), size, size, channels), x.dtype)
    offset = 128 if x.dtype == "uint8" else 0
    result = {"scale": choose.uniform(0.02, 0.05), "zero_point": offset + choose.randint(-30, 30)}

    def weights(codes):
        return fv.Quantized(codes, 0.004 / size, offset and choose.randint(100, 150))

    return choose.choice(
        [
            lambda: nn.conv2d(x, weights(filters), **window(choose), **result),
            lambda: nn.depthwise_conv2d(x, weights(filters[0]), **window(choose), **result),
            lambda: nn.add(x, peer, **result),
            lambda: nn.multiply(x, peer, **result),
            lambda: nn.hard_swish(x, **result),
            lambda: nn.quantize(x, **result, dtype=x.dtype),
        ]
    )()


def random_network(seed, step):
    def network(x):
        choose, tensors = random.Random(seed), [x]
        for _ in range(9):
            x = choose.choice(tensors[-1:] * 4 + tensors[-3:])
            peer = choose.choice([each for each in tensors if each.shape == x.shape])
            tensors.append(moved(choose, x) if choose.random() < 0.4 else step(choose, x, peer))
        return [tensors[-1], choose.choice(tensors)]

    return network


def random_shape(seed):
    choose = random.Random(seed)
    return choose.randint(1, 2), choose.randint(1, 9), choose.randint(1, 9), choose.choice(CHANNELS)


SEEDS = {"reference": range(40), "cpu": range(12), "opencl": range(2)}
each_seed = pytest.mark.parametrize(
    ("backend", "seed"),
    [(backend, seed) for backend, seeds in SEEDS.items() for seed in seeds],
    indirect=["backend"],
)


@each_seed
def test_float_graphs(backend, seed):
    x, network = sample(random_shape(seed)), random_network(seed, float_step)
    expected = operator_by_operator(graph_of(network, x), x)
    for result, unfused in zip(fv.jit(network)(x), expected, strict=True):
        assert_close(result, unfused)


@each_seed
def test_quantized_graphs_give_the_same_bits(backend, seed):
    x = sample(random_shape(seed), "uint8" if seed % 2 else "int8")

    def network(codes):
        first = nn.reshape(fv.Quantized(codes, 0.03, 100 if seed % 2 else -5), codes.shape)
        return [result.codes for result in random_network(seed, quantized_step)(first)]

    expected = operator_by_operator(graph_of(network, x), x)
    for result, unfused in zip(fv.jit(network)(x), expected, strict=True):
        assert_same(result, unfused)
