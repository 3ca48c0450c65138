"""Expands TFLite's sparse tensors, whose axes are each stored densely or as compressed rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import tflite

from foveal.core.dtypes import Array, DType
from foveal.core.errors import ModelError
from foveal.core.limits import CONSTANT_BYTES, MOST_AXES
from foveal.formats.tflite.read_budget import charged, entries

_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


def densified(
    sparsity: Any, stored: bytes | memoryview, dtype: DType, shape: tuple[int, ...]
) -> Array:
    """A sparse tensor as an array.

    An axis may be cut into blocks, which adds an axis for the place within a block.
    """
    order, blocked, levels = (
        list(entries(sparsity, vector)) for vector in ("TraversalOrder", "BlockMap", "DimMetadata")
    )
    rank = len(shape)
    if sorted(order) != list(range(rank + len(blocked))) or len(levels) != len(order):
        raise ModelError("its sparse layout does not describe each axis once")
    coordinates = dict(zip(order, _coordinates(levels, math.prod(shape)), strict=True))
    for inner, axis in enumerate(blocked, rank):
        if not 0 <= axis < rank:
            raise ModelError(f"its sparse layout has blocks along axis {axis}")
        block = levels[order.index(inner)].DenseSize()
        coordinates[axis] = coordinates[axis] * block + coordinates[inner]
    places = np.ravel_multi_index([coordinates[axis] for axis in range(rank)], shape)
    CONSTANT_BYTES.spend(math.prod(shape) * dtype.size)
    dense = np.zeros(shape, dtype.numpy.newbyteorder("<"))
    dense.flat[places] = np.frombuffer(stored, dense.dtype, places.size)
    return dense


def _coordinates(levels: list[Any], most: int) -> list[Array]:
    """For each level of the tree, the index along it of every stored element."""
    columns: list[Array] = []
    count = 1
    for level in levels:
        is_dense = level.Format() == tflite.DimensionType.DENSE
        if is_dense:
            children = np.full(count, level.DenseSize())
        else:
            children = np.diff(_vector(level.ArraySegmentsType(), level.ArraySegments()))
        if len(children) != count or children.sum() > most or len(columns) > MOST_AXES * 2:
            raise ModelError("its sparse layout does not fit its shape")
        # Whatever a level has is stored: as elements, or as segments of a later level.
        charged(int(np.abs(children).sum()))
        if is_dense:
            indices = np.arange(children.sum()) % max(level.DenseSize(), 1)
        else:
            indices = _vector(level.ArrayIndicesType(), level.ArrayIndices())
        columns = [*(np.repeat(column, children) for column in columns), indices]
        count = len(indices)
    return columns


def _vector(kind: int, table: Any) -> Array:
    if kind not in _INDEX_VECTORS or table is None:
        raise ModelError("its sparse layout lacks the indices of an axis")
    vector = _INDEX_VECTORS[kind]()
    vector.Init(table.Bytes, table.Pos)
    return np.array(vector.ValuesAsNumpy() if charged(vector.ValuesLength()) else (), np.int64)
