"""Operators that read at indices which are data.

A negative index counts from the end. For one that is out of range a kernel reads the nearest
element, so that it stays within its tensor, and `index_ranges` makes that an error.
"""

from __future__ import annotations

from foveal.ir.arithmetic import select
from foveal.ir.expr import Expr
from foveal.ir.tensor import Tensor, stage
from foveal.ops.arguments import axis_of, integer, require
from foveal.ops.codes import preserved_quantization
from foveal.ops.definition import operator
from foveal.ops.indexing import as_position, bounded_index, require_indices, with_index


def _shared_axes(x: Tensor, indices: Tensor, batch_dims: int, most: int) -> int:
    require_indices("indices", indices)
    count = integer("batch_dims", batch_dims, least=0)
    require(
        count <= most and x.shape[:count] == indices.shape[:count],
        f"batch_dims={count} does not fit x of {x.shape} and indices of {indices.shape}",
    )
    return count


@operator
def gather(x: Tensor, indices: Tensor, axis: int = 0, *, batch_dims: int = 0) -> Tensor:
    """The slices of `x` at `indices` along `axis`, as NumPy's `take`.

    `x` and `indices` share their first `batch_dims` axes.
    """
    axis = axis_of(x, axis)
    shared = _shared_axes(x, indices, batch_dims, min(axis, indices.rank))
    end = axis + indices.rank - shared

    def element(*position: Expr) -> Expr:
        index = indices[(*position[:shared], *position[axis:end])]
        return x[(*position[:axis], as_position(index, x.sizes[axis]), *position[end:])]

    shape = (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :])
    return stage(shape, element, preserved_quantization(x))


def require_elementwise_indices(x: Tensor, indices: Tensor, axis: int) -> None:
    """Raises unless `indices` has the rank of `x`, and fits in it outside `axis`."""
    require_indices("indices", indices)
    pairs = zip(with_index(indices.shape, axis, 0), x.sizes, strict=False)
    require(
        indices.rank == x.rank and all(used <= extent for used, extent in pairs),
        f"indices of {indices.shape} do not fit in {x.shape} outside axis {axis}",
    )


@operator
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """The elements of `x` at `indices` along `axis`, in the shape of `indices`.

    It is NumPy's `take_along_axis`, without broadcasting.
    """
    axis = axis_of(x, axis)
    require_elementwise_indices(x, indices, axis)

    def element(*position: Expr) -> Expr:
        return x[with_index(position, axis, as_position(indices[position], x.sizes[axis]))]

    return stage(indices.shape, element, preserved_quantization(x))


@operator
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """The slices of `x` at the positions in the rows of `indices`.

    A position is along the leading axes of `x`, after the `batch_dims` that the two share.
    """
    require(indices.rank > 0, "indices must have an axis of coordinates")
    listed = indices.rank - 1
    shared = _shared_axes(x, indices, batch_dims, listed)
    depth = indices.known_extent(-1)
    require(shared + depth <= x.rank, f"{depth} coordinates are too many for shape {x.shape}")

    def element(*position: Expr) -> Expr:
        chosen = [
            as_position(indices[(*position[:listed], place)], x.sizes[shared + place])
            for place in range(depth)
        ]
        return x[(*position[:shared], *chosen, *position[listed:])]

    return stage(
        (*indices.shape[:-1], *x.shape[shared + depth :]), element, preserved_quantization(x)
    )


@operator
def reverse_sequences(x: Tensor, lengths: Tensor, axis: int = 1, batch_axis: int = 0) -> Tensor:
    """`x` with the first `lengths[b]` elements along `axis` reversed, in each batch entry `b`."""
    axis, batch_axis = axis_of(x, axis), axis_of(x, batch_axis, "batch_axis")
    require_indices("lengths", lengths)
    require(axis != batch_axis, "axis and batch_axis must differ")
    require(lengths.shape == (x.shape[batch_axis],), "lengths must have one entry per sequence")

    def element(*position: Expr) -> Expr:
        length = bounded_index(lengths[position[batch_axis]], 0, x.sizes[axis])
        mirrored = bounded_index(length - 1 - position[axis], 0, x.sizes[axis] - 1)
        source = select(position[axis] < length, mirrored, position[axis])
        return x[with_index(position, axis, source)]

    return stage(x.shape, element, preserved_quantization(x))
