"""Random TFLite graphs whose `shape_signature` leaves axes open, in floats and in int8."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from conftest import require_backend
from formats.tflite_models import Result, Sketch, litert, options, outputs_of

import foveal as fv

CHANNELS, SCALE = 8, 0.031
SIDES = [1, 1, 2, 2, 3, 4, 5, 8, 9, 17]
SAME = schema.Padding.SAME


class RandomTflite:
    """Each layer takes images of any positive size, and keeps their batch and channels."""

    def __init__(self, seed):
        self.random, self.sketch = np.random.default_rng(seed), Sketch()
        self.is_quantized = bool(seed % 2)
        self.result = Result("int8", SCALE, -5) if self.is_quantized else Result()
        self.tensors = [self.sketch.tensor((1, 1, 1, CHANNELS), **vars(self.result))]
        self.sketch.graph.inputs = list(self.tensors)
        for _ in range(5):
            self.tensors.append(self.pick(*self.LAYERS)(self, self.tensors[-1]))
        self.sketch.graph.outputs = [self.tensors[-1], self.pick(*self.tensors[1:-1])]

    def content(self, shape=None):
        """With a `shape`, the file fixes it."""
        given = self.sketch.graph.tensors[self.tensors[0]]
        given.shape = shape or [1, 1, 1, CHANNELS]
        given.shapeSignature = shape or [-1, -1, -1, CHANNELS]
        return self.sketch.content()

    def image(self):
        height = self.pick(*SIDES)
        shape = self.pick(1, 1, 2, 3), height, self.pick(height, *SIDES), CHANNELS
        x = self.random.standard_normal(shape, np.float32)
        return np.int8(np.clip(x / SCALE, -128, 127)) if self.is_quantized else x

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def add(self, name, *operands, table=None, result=None):
        """An operand is the index of a tensor, or else a constant."""
        inputs = [x if type(x) is int else self.sketch.constant(x) for x in operands]
        return self.sketch.operator(name, inputs, table, [result or self.result])

    def integers(self, name, *operands, table=None):
        return self.add(name, *operands, table=table, result=Result("int32"))

    def sides(self, x, start, stop):
        shape = self.integers("SHAPE", x, table=options("Shape", outType=schema.TensorType.INT32))
        return self.integers("SLICE", shape, [start], [stop - start])

    def joined(self, *parts):
        return self.integers("CONCATENATION", *parts, table=options("Concatenation"))

    def parameters(self, *shape):
        """Weights, and a bias for each channel."""
        codes, bias = (self.random.integers(-60, 60, each) for each in (shape, CHANNELS))
        scale = 0.02 / np.sqrt(codes.size / CHANNELS)
        if not self.is_quantized:
            return np.float32(codes * scale), np.float32(bias / 100)
        return fv.Quantized(np.int8(codes), scale, 0), fv.Quantized(
            np.int32(bias), scale * SCALE, 0
        )

    def window(self, kind, **fields):
        strides = {"strideH": self.pick(1, 1, 2), "strideW": self.pick(1, 2, 3)}
        return options(kind, padding=SAME, **strides, **fields)

    def convolve(self, x):
        size = self.pick(1, 2, 3), self.pick(1, 3)
        if self.pick(True, False):
            parameters = self.parameters(CHANNELS, *size, CHANNELS)
            return self.add("CONV_2D", x, *parameters, table=self.window("Conv2D"))
        table = self.window("DepthwiseConv2D", depthMultiplier=1)
        return self.add("DEPTHWISE_CONV_2D", x, *self.parameters(1, *size, CHANNELS), table=table)

    def transposed(self, x):
        """As Keras exports it, with an output shape that is computed from the input's."""
        shape = self.integers("MUL", self.sides(x, 0, 4), [1, 2, 2, 1], table=options("Mul"))
        weights, bias = self.parameters(CHANNELS, 3, self.pick(2, 3), CHANNELS)
        table = options("TransposeConv", padding=SAME, strideH=2, strideW=2)
        return self.add("TRANSPOSE_CONV", shape, weights, x, bias, table=table)

    def pool(self, x):
        table = self.window("Pool2D", filterHeight=self.pick(2, 3), filterWidth=self.pick(1, 3, 4))
        return self.add(self.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), x, table=table)

    def resized_like(self, x, guide):
        how = self.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
        name, kind = self.pick(
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        )
        # LiteRT's 8-bit kernels round positions in a way of their own.
        floats = self.add("DEQUANTIZE", x, result=Result()) if self.is_quantized else x
        sizes, table = self.sides(guide, 1, 3), options(kind, **how)
        y = self.add(name, floats, sizes, table=table, result=Result())
        return self.add("QUANTIZE", y) if self.is_quantized else y

    def arithmetic(self, x):
        other = self.resized_like(self.pick(*self.tensors), x)
        if self.pick(True, False):
            axes, table = self.pick([1], [2], [1, 2], [0]), options("Reducer", keepDims=True)
            other = self.add(self.pick("MEAN", "REDUCE_MAX"), other, axes, table=table)
        name = self.pick("Add", "Sub", "Mul")
        return self.add(name.upper(), *self.pick((x, other), (other, x)), table=options(name))

    def concatenate(self, x):
        other = self.resized_like(self.pick(*self.tensors), x)
        table = options("Concatenation", axis=self.pick(1, 2))
        return self.add("CONCATENATION", x, other, table=table)

    def dense(self, x):
        rows = self.add("RESHAPE", x, [-1, CHANNELS])
        parameters, table = self.parameters(CHANNELS, CHANNELS), options("FullyConnected")
        y = self.add("FULLY_CONNECTED", rows, *parameters, table=table)
        return self.add("RESHAPE", y, self.sides(x, 0, 4))

    def rearrange(self, x):
        if self.pick(True, False):
            return self.add("TRANSPOSE", x, [0, 2, 1, 3])
        shape = self.joined(self.sides(x, 0, 1), [-1], self.sides(x, 1, 2), [CHANNELS])
        return self.add("RESHAPE", x, shape)

    def crop(self, x):
        padded = self.add("PAD", x, [[0, 0], [1, 2], [self.pick(0, 3), 1], [0, 0]])
        starts, steps = [0, self.pick(1, -3), 0, 0], [1, self.pick(1, 2), self.pick(1, 2, -1), 1]
        table = options("StridedSlice", beginMask=0b1101, endMask=0b1101)
        return self.add("STRIDED_SLICE", padded, starts, [0, -1, 0, 0], steps, table=table)

    def attend(self, x):
        scores = self.add("BATCH_MATMUL", x, x, table=options("BatchMatMul", adjY=True))
        shares = Result("int8", 1 / 256, -128) if self.is_quantized else None
        weights = self.add("SOFTMAX", scores, table=options("Softmax", beta=0.2), result=shares)
        return self.add("BATCH_MATMUL", weights, x, table=options("BatchMatMul"))

    LAYERS = (
        *(convolve, arithmetic) * 2,
        *(transposed, pool, concatenate, dense, rearrange, crop, attend),
    )


def check_random_tflite_graph(seed, backend):
    graph = RandomTflite(seed)
    model = fv.load(content := graph.content(), backends=backend, threads=1)
    for x in (graph.image() for _ in range(6)):
        fixed = fv.load(graph.content(list(x.shape)), backends="reference")(x)
        for result, same, wanted in zip(
            model(x), fixed, outputs_of(litert(content, x)), strict=True
        ):
            assert result.shape == wanted.shape
            if graph.is_quantized:
                # LiteRT rounds in fixed point, and the steps that it is off by add up.
                assert np.abs(np.int64(result) - wanted).mean() < 2
                assert np.abs(np.int64(result) - same).max() <= 1
            else:
                for expected in (same, wanted):
                    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("backend", "seed"), [*(("cpu", n) for n in range(6)), ("opencl", 7)])
def test_a_random_tflite_graph_is_right_for_each_shape(backend, seed):
    check_random_tflite_graph(seed, require_backend(backend))
