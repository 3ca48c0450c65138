"""Seeded random QDQ and layout graphs: optimised, against unoptimised and against ONNX Runtime.

Scales are powers of two, so the float spelling is exact too, and every code must be the same.
"""

import numpy as np
import pytest
from conftest import require_backend
from formats.onnx_builder import Builder, random_codes, traced_graph
from formats.onnx_models import onnx_runtime, with_open_axes
from graph_checks import operator_by_operator

import foveal as fv
from foveal.graph.passes import optimise

CHANNELS, SIZE = 8, 4


class RandomQdq:
    """Every layer keeps the shape, so that any may read any earlier one."""

    def __init__(self, seed):
        self.random, self.build = np.random.default_rng(seed), Builder()
        self.dtype = self.pick(np.int8, np.uint8)
        x = self.random.normal(size=(self.pick(1, 2), CHANNELS, SIZE, SIZE)).astype("f4")
        self.tensors = [self.requantized(self.build.input(x))]
        for _ in range(5):
            y = self.pick(*self.layers())(self.tensors[-1])
            if self.pick(False, False, True):
                y = self.build("Clip", y, np.float32(self.pick(0, -1.3)), np.float32(6))
            if self.pick(*[False] * 7, True):
                self.tensors.insert(0, self.requantized(y))
            self.tensors.append(self.requantized(y))
        self.outputs = [self.tensors[-1], self.pick(*self.tensors[:-1])]

    def layers(self):
        ordinary = self.conv, self.conv, self.matmul, self.arithmetic, self.pool, self.shuffle
        return *ordinary, self.padded

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def requantized(self, x):
        dtype = self.pick(*[self.dtype] * 6, np.int8, np.uint8)
        zero_point = random_codes(self.random, "i1", bits=6) + np.int16(np.iinfo(dtype).min + 128)
        steps = np.float32(self.pick(1 / 16, 1 / 32)), zero_point.astype(dtype)
        return self.build("DequantizeLinear", self.build("QuantizeLinear", x, *steps), *steps)

    def weights(self, *shape, axis=0):
        """`axis` may be one that no integer kernel takes."""
        scales = 2 ** self.random.integers(-10, -7, self.pick((), shape[axis])).astype("f4")
        zero_points = random_codes(self.random, "i1", *np.shape(scales), bits=self.pick(1, 4))
        codes = random_codes(self.random, "i1", *shape)
        return self.build("DequantizeLinear", codes, scales, zero_points, axis=axis)

    def conv(self, x):
        group, size = self.pick(1, 2, CHANNELS), self.pick(1, 3)
        weights = self.weights(CHANNELS, CHANNELS // group, size, size, axis=self.pick(0, 0, 0, 1))
        steps = random_codes(self.random, "i4", CHANNELS)
        quantized = self.build("DequantizeLinear", steps, np.float32(2**-13))
        bias = self.pick(None, quantized, (steps / 256).astype("f4"))
        return self.build("Conv", x, weights, bias, group=group, pads=[size // 2] * 4)

    def matmul(self, x):
        return self.build("MatMul", x, self.pick(self.weights(SIZE, SIZE, axis=1), x))

    def arithmetic(self, x):
        return self.build(self.pick("Add", "Sub", "Mul", "Max"), x, self.pick(*self.tensors))

    def pool(self, x):
        kind = self.pick("MaxPool", "AveragePool")
        return self.build(kind, x, kernel_shape=[2, 2], pads=[0, 1, 1, 0])

    def shuffle(self, x):
        kept, _ = self.build("Split", x, axis=1, num_outputs=2, outputs=2)
        _, other = self.build("Split", self.pick(*self.tensors), axis=1, num_outputs=2, outputs=2)
        joined = self.build("Concat", kept, other, axis=1)
        groups = self.build("Reshape", joined, np.array([0, 2, -1, SIZE, SIZE]))
        mixed = self.build("Transpose", groups, perm=self.pick([0, 2, 1, 3, 4], [0, 2, 1, 4, 3]))
        return self.build("Reshape", mixed, np.array([0, -1, SIZE, SIZE]))

    def padded(self, x):
        fill = np.float32(self.pick(0, -0.75))
        wider = self.build("Pad", x, np.array([0, 0, 1, 1] * 2), fill)
        return self.build("Conv", wider, self.weights(CHANNELS, CHANNELS, 3, 3))


class RandomOpenQdq(RandomQdq):
    """Its layers take any batch, height and width, and give those back."""

    def layers(self):
        own = self.pyramid, self.doubled, self.stacked, self.attention, self.dynamic
        return self.conv, self.conv, self.matmul, self.arithmetic, self.pool, self.padded, *own

    def on_channels_last(self, layer, x):
        y = layer(self.requantized(self.build("Transpose", x, perm=[0, 2, 3, 1])))
        return self.build("Transpose", self.requantized(y), perm=[0, 3, 1, 2])

    def matmul(self, x):
        weights = self.weights(CHANNELS, CHANNELS, axis=1)
        return self.on_channels_last(lambda rows: self.build("MatMul", rows, weights), x)

    def dynamic(self, x):
        def layer(rows):
            codes, _, zero_point = self.build("DynamicQuantizeLinear", rows, outputs=3)
            weights = random_codes(self.random, "i1", CHANNELS, CHANNELS, bits=7)
            sums = self.build("MatMulInteger", codes, weights, zero_point)
            return self.build("Mul", self.build("Cast", sums, to=1), np.float32(2**-12))

        return self.on_channels_last(layer, x)

    def attention(self, x):
        """Both products have an open depth."""
        turned = self.build("Transpose", self.pick(*self.tensors), perm=[0, 1, 3, 2])
        return self.build("MatMul", self.requantized(self.build("MatMul", x, turned)), x)

    def resized_like(self, y, x):
        return self.build("Resize", self.requantized(y), None, None, self.build("Shape", x))

    def pyramid(self, x):
        how = {"strides": [2, self.pick(1, 2, 3)], "auto_pad": "SAME_UPPER"}
        if self.pick(True, False):
            return self.resized_like(self.build("MaxPool", x, kernel_shape=[3, 3], **how), x)
        group = self.pick(1, CHANNELS)
        weights = self.weights(CHANNELS, CHANNELS // group, 3, 3)
        return self.resized_like(self.build("Conv", x, weights, group=group, **how), x)

    def doubled(self, x):
        mode = self.pick("nearest", "linear")
        larger = self.requantized(
            self.build("Resize", x, None, np.float32([1, 1, 2, 2]), mode=mode)
        )
        kind = self.pick("MaxPool", "AveragePool")
        return self.build(kind, larger, kernel_shape=[2, 2], strides=[2, 2])

    def stacked(self, x):
        axis = self.pick(0, 1, 2, 3)
        both = self.requantized(self.build("Concat", x, self.pick(*self.tensors), axis=axis))
        return self.build("Slice", both, [1], [2**63 - 1], [axis], [2])


def assert_all_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def assert_the_passes_change_nothing(build, *outputs):
    content, expected = build.finish(*outputs)
    graph = traced_graph(content, *build.inputs)
    for each in (graph, optimise(graph)):
        assert_all_equal(operator_by_operator(each, *build.inputs), expected)


@pytest.mark.parametrize("seed", range(40))
def test_qdq_graphs_keep_every_code(seed):
    model = RandomQdq(seed)
    assert_the_passes_change_nothing(model.build, *model.outputs)


@pytest.mark.parametrize(
    ("seed", "name"), [*((seed, "cpu") for seed in range(40, 48)), (48, "opencl")]
)
def test_compiled_qdq_graphs(seed, name):
    model = RandomQdq(seed)
    content, expected = model.build.finish(*model.outputs)
    compiled = fv.load(content, backends=require_backend(name), fallback=False)
    assert_all_equal(compiled(*model.build.inputs), expected)


def check_open_qdq_graph(seed, backend):
    model = RandomOpenQdq(seed)
    content = with_open_axes(model.build.finish(*model.outputs)[0], [0, 2, 3])
    compiled = fv.load(content, backends=backend, fallback=False, threads=1)
    for _ in range(10):
        height, width = (model.pick(1, 1, 2, 3, 4, 5, 8, 13, 16, 17, 35) for _ in range(2))
        shape = model.pick(1, 1, 2, 3), CHANNELS, height, model.pick(height, width, width)
        x = model.random.standard_normal(shape, np.float32)
        assert_all_equal(compiled(x), onnx_runtime(content, x))


@pytest.mark.parametrize(("seed", "name"), [*((seed, "cpu") for seed in range(6)), (6, "opencl")])
def test_qdq_graphs_with_open_sides_keep_every_code(seed, name):
    check_open_qdq_graph(seed, require_backend(name))


@pytest.mark.parametrize("seed", range(60))
def test_chains_of_transposes_and_reshapes(seed):
    random, build = np.random.default_rng(seed), Builder()
    x = build.input(np.arange(72, dtype="f4"))
    for _ in range(4):
        shape = np.ones(random.integers(1, 6), np.int64)
        np.multiply.at(shape, random.integers(len(shape), size=5), [2, 2, 2, 3, 3])
        x = build("Transpose", build("Reshape", x, shape), perm=random.permutation(len(shape)))
    assert_the_passes_change_nothing(build, x)
