"""The operators that are built on a stable sort."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from foveal.core.dtypes import INT64
from foveal.ir.arithmetic import cast, minimum
from foveal.ir.expr import Expr, Extent
from foveal.ir.primitives import ArgSort
from foveal.ir.search import bisect
from foveal.ir.tensor import Tensor, stage
from foveal.ops import arguments
from foveal.ops.arguments import axis_of, flag, require, require_rank
from foveal.ops.codes import preserved_quantization
from foveal.ops.definition import operator
from foveal.ops.indexing import bounded_index, with_index
from foveal.ops.nn.gathering import gather_elements


def along_last(tensor: Tensor, line: Sequence[Extent], index: Expr) -> Expr:
    """The element of a line that is nearest to an index of any integer type."""
    return tensor[(*line, bounded_index(index, 0, tensor.sizes[-1] - 1))]


def ascending_order(keys: Tensor, count: int) -> Tensor:
    """The int32 indices of the `count` least integers along the last axis, the least first."""
    return ArgSort.of(keys, count)


@operator
def top_k(x: Tensor, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along `axis` in order, and their int32 indices.

    Of equal elements the earlier comes first. NaN is larger than any number.
    """
    axis, k, largest = axis_of(x, axis), arguments.size("k", k, least=0), flag("largest", largest)
    require(k <= x.sizes[axis], f"k={k} exceeds axis {axis} of shape {x.shape}")
    preserved_quantization(x)

    def key(value: Expr) -> Expr:
        return ~ArgSort.key(value) if largest else ArgSort.key(value)

    order = ascending_order(lines_along(x, axis, key), k)
    indices = stage(with_index(x.shape, axis, k), lambda *at: order[moved_last(at, axis)])
    return gather_elements(x, indices, axis), indices


def _lesser_counts(keys: Tensor) -> Tensor:
    """For each integer, how many along the last axis are less."""
    length = keys.sizes[-1]
    order = ascending_order(keys, length)

    def element(*position: Expr) -> Expr:
        line, own = position[:-1], keys[position]
        return bisect(0, length, lambda i: along_last(keys, line, along_last(order, line, i)) < own)

    return stage(keys.shape, element)


def _paired(ranks: Tensor) -> Tensor:
    """One key for each two lines, which sorts by the first and then by the second."""
    lines, length = ranks.sizes

    def element(pair: Expr, index: Expr) -> Expr:
        first, second = (ranks[minimum(2 * pair + k, lines - 1), index] for k in (0, 1))
        return cast(first, INT64) * cast(length, INT64) + cast(second, INT64)

    return stage((-(-lines // 2), length), element)


@operator
def rank_rows(x: Tensor) -> Tensor:
    """For each row of a matrix, how many come before it in lexicographic order, as int32."""
    require_rank("x", x, "rows x columns")
    ranks = _lesser_counts(lines_along(x, 0, ArgSort.key))
    while ranks.known_extent(0) > 1:
        ranks = _lesser_counts(_paired(ranks))
    return stage(x.shape[:1], lambda row: ranks[0, row])


def moved_last(entries: Sequence[Extent], axis: int) -> tuple[Extent, ...]:
    """A position or shape with its entry for `axis` moved to the end."""
    return (*entries[:axis], *entries[axis + 1 :], entries[axis])


def lines_along(x: Tensor, axis: int, function: Callable[[Expr], Expr]) -> Tensor:
    """`function` of each element, with `axis` moved to the end."""
    return stage(
        moved_last(x.shape, axis), lambda *at: function(x[(*at[:axis], at[-1], *at[axis:-1])])
    )
