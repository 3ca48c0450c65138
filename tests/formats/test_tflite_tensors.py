"""Sparse weights and 16-bit codes, against LiteRT."""

import numpy as np
import pytest
import scipy.sparse
from ai_edge_litert import schema_py_generated as schema
from tflite_models import Result, Sketch, assert_agrees_with_litert, operator_sketch, options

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


def test_products_of_16_bit_codes_are_refused():
    weights = fv.Quantized(np.ones((2, 8), np.int8), 0.1)
    sketch = operator_sketch("FULLY_CONNECTED", CODES, weights, results=[Result("int16", 0.1)])
    with pytest.raises(fv.UnsupportedError, match="16-bit"):
        fv.load(sketch.content())
