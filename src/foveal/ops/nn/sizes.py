"""Tensors that are made from sizes alone. With symbolic sizes, each is computed by a kernel."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.core.dtypes import INT64, DType
from foveal.ir.arithmetic import cast, equal, select
from foveal.ir.expr import Expr
from foveal.ir.index import ravel
from foveal.ir.tensor import Tensor, stage
from foveal.ops.definition import operator


@operator
def from_sizes(sizes: Sequence[int], shape: Sequence[int], dtype: DType = INT64) -> Tensor:
    """The tensor of `shape` that holds `sizes`, in row-major order."""

    def element(*position: Expr) -> Expr:
        place, value = ravel(position, shape), cast(sizes[0], dtype)
        for number, size in enumerate(sizes[1:], 1):
            value = select(equal(place, number), cast(size, dtype), value)
        return value

    return stage(shape, element)


@operator
def arange(count: int, dtype: DType) -> Tensor:
    """The vector 0, 1, ... up to `count` - 1."""
    return stage([count], lambda place: cast(place, dtype))
