"""Sparse weights and 16-bit codes, against LiteRT."""

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from ai_edge_litert import schema_py_generated as schema
from formats.tflite_models import (
    Result,
    Sketch,
    assert_agrees_with_litert,
    operator_sketch,
    options,
)

import foveal as fv

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(6, 8)).astype(np.float32)
CODES = fv.Quantized(RANDOM.integers(-32768, 32768, (1, 4, 6, 8), np.int16), 1 / 4096)


def sparse_sum(block):
    """Adds weights that are stored as compressed rows of blocks."""
    matrix = scipy.sparse.bsr_array(np.where(X > 1, X, 0), blocksize=block)
    rows = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT(matrix.indptr.tolist()),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(matrix.indices.tolist()),
    )
    blocked = [axis for axis in (0, 1) if block[axis] > 1]
    extents = [len(X) // block[0], *(block[axis] for axis in blocked)]
    outer, *inner = (schema.DimensionMetadataT(denseSize=extent) for extent in extents)
    sketch = Sketch()
    x, weights = sketch.input(X), sketch.constant(matrix.data)
    tensor, levels = sketch.graph.tensors[weights], [outer, rows, *inner]
    tensor.shape = list(X.shape)
    tensor.sparsity = schema.SparsityParametersT(list(range(len(levels))), blocked, levels)
    sketch.operator("ADD", [x, sketch.operator("DENSIFY", [weights])])
    return sketch, rows


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (3, 2)])
def test_sparse_weights(block):
    assert_agrees_with_litert(sparse_sum(block)[0], X)


@pytest.mark.parametrize("part", ["arraySegments", "arrayIndices"])
def test_damaged_sparse_weights(part):
    sketch, rows = sparse_sum((1, 1))
    getattr(rows, part).values[-1] = 200
    with pytest.raises(fv.ModelError):
        fv.load(sketch.content())


@pytest.mark.parametrize(
    ("name", "constants", "result"),
    [
        ("DEQUANTIZE", [], Result()),
        ("QUANTIZE", [], Result("int8", 1 / 16, 3)),
        ("RELU", [], Result("int16", 1 / 5000)),
        ("TRANSPOSE", [[0, 2, 1, 3]], Result("int16", 1 / 4096)),
        ("MUL", [CODES], Result("int16", 1 / 500)),
        ("ADD", [CODES], Result("int16", 1 / 2000)),
    ],
)
def test_16_bit_codes(name, constants, result):
    table = options("Add", potScaleInt16=False) if name == "ADD" else None
    sketch = operator_sketch(name, CODES, *constants, table=table, results=[result])
    assert_agrees_with_litert(sketch, CODES)


SCALES = np.float32([1e-4, 1e-2, 1e-3, 3e-3] * 2)
BIAS = fv.Quantized(RANDOM.integers(-(2**20), 2**20, 8), SCALES / 4096)
WINDOW = {"strideH": 2, "strideW": 1}


def weights(*shape, axis=0):
    return fv.Quantized(RANDOM.integers(-127, 128, shape, np.int8), SCALES, axis=axis)


SUMS = {
    "CONV_2D": ([weights(8, 3, 3, 8), BIAS], options("Conv2D", **WINDOW)),
    "DEPTHWISE_CONV_2D": (
        [weights(1, 3, 3, 8, axis=3), BIAS],
        options("DepthwiseConv2D", depthMultiplier=1, **WINDOW),
    ),
    "FULLY_CONNECTED": ([weights(8, 192), BIAS], options("FullyConnected")),
    "BATCH_MATMUL": ([CODES], options("BatchMatMul", adjY=True)),
    "MEAN": ([[1, 2]], options("Reducer")),
    "SUM": ([[1]], options("Reducer")),
}


@pytest.mark.parametrize("name", SUMS)
def test_sums_of_16_bit_codes(name):
    constants, table = SUMS[name]
    sketch = operator_sketch(name, CODES, *constants, table=table, results=[Result("int16", 0.01)])
    assert_agrees_with_litert(sketch, CODES)


def test_16_bit_average_pooling():
    table = options("Pool2D", filterHeight=3, filterWidth=2, **WINDOW)
    result = Result("int16", CODES.scale)
    sketch = operator_sketch("AVERAGE_POOL_2D", CODES, table=table, results=[result])
    assert_agrees_with_litert(sketch, CODES)


def test_16_bit_transposed_convolution():
    sketch = Sketch()
    x = sketch.input(CODES)
    shape, filters, bias = map(sketch.constant, ([1, 8, 6, 8], weights(8, 3, 3, 8), BIAS))
    table = options("TransposeConv", **WINDOW)
    sketch.operator("TRANSPOSE_CONV", [shape, filters, x, bias], table, [Result("int16", 0.01)])
    assert_agrees_with_litert(sketch, CODES)


def test_16_bit_softmax_is_rounded_from_the_true_function(backend):
    """LiteRT interpolates its exponentials, so SciPy is the oracle."""
    table, result = options("Softmax", beta=1.0), Result("int16", 2**-15)
    model = fv.load(operator_sketch("SOFTMAX", CODES, table=table, results=[result]).content())
    expected = scipy.special.softmax(CODES.codes / 4096, -1) * 2**15
    np.testing.assert_allclose(model(CODES.codes), expected.clip(max=2**15 - 1), rtol=0, atol=0.51)
