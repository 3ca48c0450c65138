"""Small layers that between them reach every template, and each of its awkward corners."""

import numpy as np

import foveal as fv
from foveal import nn
from foveal.graph.build import apply, make_node
from foveal.graph.trace.traced import Traced
from foveal.ops.nn import scattering, storage
from foveal.runtime.api.direct import Direct


def _floats(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def _codes(rng, dtype, *shape):
    """Mostly extreme codes, which would saturate a sum of pairs in 16 bits."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    ends = rng.choice([low, high], shape)
    return np.where(rng.random(shape) < 0.5, ends, rng.integers(low, high, shape)).astype(dtype)


def _float_convolution(rng, channels, outputs, size, groups=1, **attributes):
    weights, bias = _floats(rng, outputs, size, size, channels // groups), _floats(rng, outputs)

    def layer(x):
        return nn.relu(nn.conv2d(x, weights, bias, groups=groups, **attributes))

    return layer, _floats(rng, 2, 9, 11, channels)


def _quantized_convolution(rng, dtype, channels, outputs, size, weight_zero, **attributes):
    weights = fv.Quantized(_codes(rng, dtype, outputs, size, size, channels), 0.01, weight_zero)
    bias = rng.integers(-5000, 5000, outputs, np.int32)
    scale = 0.1 * size * channels**0.5

    def layer(x):
        return nn.conv2d(x, weights, bias, scale=scale, zero_point=9, **attributes)

    return layer, fv.Quantized(_codes(rng, dtype, 1, 9, 11, channels), 0.05, 17)


def _quantized_swish(rng):
    convolve, x = _quantized_convolution(rng, np.int8, 16, 40, 3, 0, padding=1)

    def layer(x):
        y = convolve(x)
        return nn.multiply(y, nn.sigmoid(y, scale=1 / 256, zero_point=-128), scale=1, zero_point=-9)

    return layer, x


def _depthwise(rng, channels, **attributes):
    weights = _floats(rng, 3, 3, channels)
    return lambda x: nn.depthwise_conv2d(x, weights, **attributes), _floats(rng, 1, 9, 19, channels)


def _quantized_depthwise(rng, largest_bias):
    weights = fv.Quantized(_codes(rng, np.int8, 3, 3, 20), rng.uniform(0.01, 0.02, 20), axis=2)
    bias = rng.integers(-largest_bias, largest_bias, 20, np.int32)
    scale = 0.3 + largest_bias * 1e-5

    def layer(x):
        return nn.depthwise_conv2d(x, weights, bias, padding="same", scale=scale, zero_point=-3)

    return layer, fv.Quantized(_codes(rng, np.int8, 1, 7, 12, 20), 0.05, -128)


def _narrow_weights(rng, rows, dtype):
    codes = fv.Quantized(_codes(rng, np.int8, 107, 160), rng.uniform(1e-4, 2e-4, 107), 3)
    weights = codes if dtype is np.int8 else (_floats(rng, 107, 160) / 64).astype(dtype)
    return lambda x: nn.relu(nn.dense(x, weights)), _floats(rng, 1, rows, 160)


def _nibbles(rng, rows, *, quantizes):
    packed, zero_points = rng.integers(0, 256, (107, 80), "u1"), rng.integers(0, 16, (107, 5), "u1")
    parameters = rng.uniform(1e-3, 2e-3, (107, 5)).astype(np.float32), zero_points

    def layer(x):
        codes = apply(storage.unpack, packed, 4)
        if not quantizes:
            real = apply(storage.dequantize_blocks, codes, *parameters, block_shape=(1, 32))
            return nn.dense(x, Traced(real))
        blocks, scales = make_node(storage.quantize_blocks, x, 32).outputs
        operands = Traced(blocks).reshape(x.shape), scales, codes, *parameters
        return Traced(apply(storage.block_scaled_dense, *operands, block_size=32))

    return layer, _floats(rng, 1, rows, 160)


def _branches(rng):
    weights = [_floats(rng, outputs, size, size, 8) for outputs, size in [(20, 1), (7, 3)]]

    def layer(x):
        first, second = (nn.conv2d(x, each, padding="same") for each in weights)
        return nn.relu(nn.concatenate([first, x, second + 1], 3))

    return layer, _floats(rng, 1, 6, 9, 8)


def _slice_update(x):
    starts = (x[0, :2] * 20).astype("i4")
    return Direct(scattering.update_slice)(x, -x[:3, :19], starts)


def _padded_shortcut(rng):
    weights = _floats(rng, 70, 1, 1, 21)

    def layer(x):
        return nn.conv2d(x, weights) + nn.pad(x, [(0, 0), (0, 0), (0, 0), (19, 30)])

    return layer, _floats(rng, 1, 5, 6, 21)


def _quantized_arithmetic(rng):
    def layer(x):
        return nn.divide(x, x[:, ::-1], scale=0.03, zero_point=5)

    return layer, fv.Quantized(_codes(rng, np.int8, 40, 67), 0.07, 3)


def _inverted_residual(rng, channels, wide, stride=1, *, expands=True):
    first, last = _floats(rng, wide, 1, 1, channels) / 4, _floats(rng, channels, 1, 1, wide) / 4
    window, bias = _floats(rng, 3, 3, wide) / 3, _floats(rng, wide)

    def block(x):
        y = nn.clip(nn.conv2d(x, first, bias), 0, 6) if expands else x
        y = nn.clip(nn.depthwise_conv2d(y, window, bias, stride=stride, padding="same"), 0, 6)
        y = nn.conv2d(y, last)
        return x + y if x.shape == y.shape else y

    return block, _floats(rng, 2, 7, 10, channels if expands else wide)


def _bottleneck(rng, channels, narrow, stride=1, *, reduces=True):
    first, last = _floats(rng, narrow, 1, 1, channels) / 4, _floats(rng, channels, 1, 1, narrow) / 4
    window, bias = _floats(rng, narrow, 3, 3, narrow) / 9, _floats(rng, narrow)

    def block(x):
        y = nn.relu(nn.conv2d(x, first, bias)) if reduces else x
        y = nn.conv2d(nn.relu(nn.conv2d(y, window, bias, stride=stride, padding=1)), last)
        return nn.relu(x + y) if x.shape == y.shape else y

    return block, _floats(rng, 2, 7, 10, channels if reduces else narrow)


def _quantized_bottleneck(rng):
    first, window, last = (
        fv.Quantized(_codes(rng, np.uint8, *shape), 0.01, 120)
        for shape in ((8, 1, 1, 24), (8, 3, 3, 8), (24, 1, 1, 8))
    )

    def block(x):
        y = nn.conv2d(x, first, scale=0.4, zero_point=9)
        y = nn.conv2d(y, window, padding="same", scale=4.0, zero_point=40)
        return nn.conv2d(y, last, scale=12.0, zero_point=100)

    return block, fv.Quantized(_codes(rng, np.uint8, 1, 6, 9, 24), 0.05, 17)


def _quantized_inverted_residual(rng, dtype, weight_zero):
    first, window, last = (
        fv.Quantized(_codes(rng, dtype, *shape), 0.01, weight_zero)
        for shape in ((48, 1, 1, 8), (3, 3, 48), (8, 1, 1, 48))
    )

    def block(x):
        y = nn.conv2d(x, first, scale=0.2, zero_point=9)
        y = nn.depthwise_conv2d(y, window, padding="same", scale=0.8, zero_point=40)
        return nn.add(x, nn.conv2d(y, last, scale=6.0, zero_point=100), scale=6.0, zero_point=90)

    return block, fv.Quantized(_codes(rng, dtype, 1, 6, 9, 8), 0.05, 17)


def _attention(rng, queries, *, causal):
    bias = _floats(rng, queries, 110)

    def block(x):
        q, k, v = x[:, :, -queries:, :20], x[:, :2, :, 20:40], x[:, 2:, :, 1:]
        return nn.attention(q, k, v, bias, causal=causal)

    return block, _floats(rng, 1, 4, 110, 40)


def _attention_over_a_cache(rng):
    is_filled = np.arange(600) < 450

    def block(x):
        return nn.attention(x[:, :, :1, :8], x[:, :1, :, :8], x[:, 1:, :, 8:], is_filled)

    return block, _floats(rng, 1, 2, 600, 14)


BLOCKS = {
    "depthwise and pointwise": lambda rng: _inverted_residual(rng, 10, 64, expands=False),
    "inverted residual": lambda rng: _inverted_residual(rng, 16, 40),
    "odd inverted residual, strided": lambda rng: _inverted_residual(rng, 5, 19, stride=2),
    "int8 inverted residual": lambda rng: _quantized_inverted_residual(rng, np.int8, 0),
    "uint8 inverted residual": lambda rng: _quantized_inverted_residual(rng, np.uint8, 120),
    "dense window and pointwise": lambda rng: _bottleneck(rng, 40, 16, reduces=False),
    "bottleneck": lambda rng: _bottleneck(rng, 32, 8),
    "odd bottleneck, strided": lambda rng: _bottleneck(rng, 19, 5, stride=2),
    "uint8 bottleneck": _quantized_bottleneck,
}
"""Several layers each."""

ATTENTION = {
    "attention": lambda rng: _attention(rng, 29, causal=False),
    "causal attention": lambda rng: _attention(rng, 110, causal=True),
    "attention of one query": lambda rng: _attention(rng, 1, causal=True),
    "attention over a long cache": _attention_over_a_cache,
}

LAYERS = {
    "pointwise": lambda rng: _float_convolution(rng, 24, 40, 1),
    "stem": lambda rng: _float_convolution(rng, 3, 17, 3, stride=2, padding="same"),
    "dilated": lambda rng: _float_convolution(rng, 32, 3, 3, dilation=2, padding=2),
    "grouped": lambda rng: _float_convolution(rng, 12, 18, 3, groups=3, padding=1),
    "int8 pointwise": lambda rng: _quantized_convolution(rng, np.int8, 24, 40, 1, 0),
    "int8 stem": lambda rng: _quantized_convolution(rng, np.int8, 3, 17, 3, 0, padding="same"),
    "int8 shallow": lambda rng: _quantized_convolution(rng, np.int8, 3, 9, 1, 0),
    "uint8 odd depth": lambda rng: _quantized_convolution(rng, np.uint8, 7, 33, 1, 101, stride=2),
    "uint8 padded": lambda rng: _quantized_convolution(rng, np.uint8, 16, 8, 3, 140, padding=1),
    "int8 swish": _quantized_swish,
    "depthwise": lambda rng: _depthwise(rng, 21, padding="same"),
    "narrow depthwise": lambda rng: _depthwise(rng, 3, stride=2, padding=1),
    "int8 depthwise": lambda rng: _quantized_depthwise(rng, 5000),
    "int8 depthwise, huge bias": lambda rng: _quantized_depthwise(rng, 2**29),
    "matmul": lambda rng: (lambda x: x @ x.transpose(0, 2, 1), _floats(rng, 3, 10, 37)),
    "max pool": lambda rng: (lambda x: nn.max_pool(x, 3, padding=1), _floats(rng, 1, 9, 30, 18)),
    "pool of planes": lambda rng: (
        lambda x: nn.average_pool(x.transpose(0, 2, 3, 1), 3, padding=1),
        _floats(rng, 1, 20, 9, 10),
    ),
    "mean": lambda rng: (lambda x: nn.mean(x, (1, 2)), _floats(rng, 2, 7, 9, 22)),
    "softmax": lambda rng: (nn.softmax, 5 * _floats(rng, 3, 1001)),
    "softmax of planes": lambda rng: (lambda x: nn.softmax(x, 1), _floats(rng, 2, 21, 35)),
    "softmax of pairs": lambda rng: (nn.softmax, _floats(rng, 50, 2)),
    "layer norm": lambda rng: (lambda x: nn.layer_norm(x + x[::-1]), _floats(rng, 5, 203)),
    "transpose": lambda rng: (lambda x: x.transpose(0, 2, 1) * 2, _floats(rng, 2, 37, 150)),
    "transpose of bytes": lambda rng: (
        lambda x: x.transpose(2, 1, 0),
        _codes(rng, "u1", 70, 2, 17),
    ),
    "transpose of triples": lambda rng: (
        lambda x: x.transpose(0, 2, 1, 3),
        _floats(rng, 2, 19, 21, 3),
    ),
    "planes to pixels": lambda rng: (
        lambda x: x.transpose(1, 2, 0) / 255,
        _codes(rng, "u1", 3, 5, 70),
    ),
    "pixels to planes": lambda rng: (
        lambda x: x.transpose(2, 0, 1) + 1,
        _codes(rng, "u1", 5, 70, 3),
    ),
    "concatenation": lambda rng: (lambda x: nn.concatenate([x, -x[:, :5]], 1), _floats(rng, 4, 19)),
    "float16 weights": lambda rng: _narrow_weights(rng, 7, np.float16),
    "int8 weights, one row": lambda rng: _narrow_weights(rng, 1, np.int8),
    "int4 weights": lambda rng: _nibbles(rng, 9, quantizes=False),
    "int4 weights, quantized rows": lambda rng: _nibbles(rng, 9, quantizes=True),
    "branches": _branches,
    "slice update": lambda rng: (_slice_update, _floats(rng, 9, 43)),
    "padded shortcut": _padded_shortcut,
    "int8 divide": _quantized_arithmetic,
}


def make(name):
    """A function of one tensor, and an input for it."""
    return (LAYERS | BLOCKS | ATTENTION)[name](np.random.default_rng(list(name.encode())))


def assert_matches_reference(name, **options):
    function, x = make(name)
    expected = fv.jit(function, backends=["reference"])(x)
    found = fv.jit(function, fallback=False, **options)(x)
    if isinstance(expected, fv.Quantized):
        assert len(np.unique(expected.codes)) > 12, "the case must not simply saturate"
        np.testing.assert_array_equal(found.codes, expected.codes)
    else:
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=2e-5)


def assert_products_of_any_extents_are_exact(dtype, **options):
    """Returns the source of the kernels that serve all but the first."""
    random, product = np.random.default_rng(0), fv.jit(lambda a, b: a @ b, **options)
    sizes, sources = [(9, 33, 20), (17, 40, 37), (3, 9, 48), (5, 1, 3), (1, 7, 1), (6, 420, 9)], []
    for rows, depth, columns in sizes:
        a, b = (random.integers(-2, 3, shape) for shape in [(rows, depth), (depth, columns)])
        operands = a.astype(dtype), b.astype(dtype)
        np.testing.assert_array_equal(product(*operands), (a @ b).astype(dtype))
        sources.append("".join(kernel.source for kernel in product.explain(*operands).kernels))
    (general,) = set(sources[1:])
    return general
