"""Stable sorting, in which each element of each round finds its own source.

Short runs are ordered by counting, and then merged in pairs by bisection. That costs
n log(n)^2 in all, and less when only the first few are wanted, as every run is cut to that length.
Where the length or that number is symbolic, so that the rounds cannot be counted, a heap sorts.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from foveal.core.dtypes import INT32, INT64, working_float
from foveal.ir.arithmetic import bitcast, cast, equal, is_nan, maximum, minimum, select
from foveal.ir.expr import Expr, Extent, Operand
from foveal.ir.primitives import ArgSort
from foveal.ir.shapes import is_symbolic
from foveal.ir.tensor import Tensor, reduce, stage, while_loop
from foveal.ops import arguments
from foveal.ops.arguments import axis_of, flag, require, require_rank
from foveal.ops.codes import preserved_quantization
from foveal.ops.definition import operator
from foveal.ops.indexing import bounded_index, with_index
from foveal.ops.nn.gathering import gather_elements

Key: TypeAlias = Callable[[Sequence[Expr], Expr], Expr]
"""A function from a line and an index within it to the value that it is sorted by."""

_COUNTED_RUN = 128
"""The length of the runs that are sorted by counting.

Counting is quadratic but reads whole vectors, and saves a kernel for each doubling.
"""


def bisect(start: Operand, stop: Operand, is_before: Callable[[Expr], Expr]) -> Expr:
    """The first int32 in [start, stop) that is not `is_before`, or else `stop`.

    `is_before` must be safe to evaluate for any value.
    """

    def halve(_: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr, Expr]:
        middle = low + (high - low >> 1)
        is_early = is_before(middle)
        low, high = select(is_early, middle + 1, low), select(is_early, high, middle)
        return low < high, low, high

    first, end = cast(start, INT32), cast(stop, INT32)
    return while_loop((first < end, first, end), halve)[1]


def along_last(tensor: Tensor, line: Sequence[Extent], index: Expr) -> Expr:
    """The element of a line that is nearest to an index of any integer type."""
    return tensor[(*line, bounded_index(index, 0, tensor.sizes[-1] - 1))]


def ascending_order(keys: Tensor, count: int) -> Tensor:
    """The int32 indices of the `count` least integers along the last axis, the least first."""
    *lines, length = keys.sizes
    if is_symbolic([length, count]):
        return ArgSort.of(keys, count)
    if not count:
        return stage((*lines, 0), lambda *_: cast(0, INT32))

    def key(line: Sequence[Expr], index: Expr) -> Expr:
        """An index's key. Indices beyond the end fill the last run, and sort after all others."""
        return select(index < length, along_last(keys, line, index), keys.dtype.limits[1])

    runs = _counted_runs(key, lines, length, count)
    while runs.shape[-2] != 1:
        runs = _merged_runs(key, runs, length, count)
    return stage((*lines, count), lambda *position: runs[(*position[:-1], 0, position[-1])])


def _counted_runs(key: Key, lines: Sequence[int], length: int, count: int) -> Tensor:
    """The sorted indices of each short run, from a count of the keys before each."""
    size = min(length, _COUNTED_RUN)
    outer = (*lines, -(-length // size))

    def rank(*position: Expr) -> Expr:
        *line, run, own = position

        def precedes(other: Expr) -> Expr:
            theirs, ours = key(line, run * size + other), key(line, run * size + own)
            return cast((theirs < ours) | equal(theirs, ours) & (other < own), INT32)

        return reduce("add", [size], precedes)

    ranks = stage((*outer, size), rank)

    def holder(*position: Expr) -> Expr:
        *line, run, place = position

        def if_ranked_here(member: Expr) -> Expr:
            is_here = equal(ranks[(*line, run, member)], cast(place, INT32))
            return select(is_here, cast(run * size + member, INT32), 0)

        return reduce("max", [size], if_ranked_here)

    return stage((*outer, min(size, count)), holder)


def _merged_runs(key: Key, runs: Tensor, length: int, count: int) -> Tensor:
    """The runs merged in pairs, and each cut to `count`."""
    *lines, run_count, size = runs.sizes

    def holder(*position: Expr) -> Expr:
        *line, pair, _ = position
        place = cast(position[-1], INT32)

        def left(index: Expr) -> Expr:
            return along_last(runs, (*line, 2 * pair), index)

        def right(index: Expr) -> Expr:
            entry = along_last(runs, (*line, minimum(2 * pair + 1, run_count - 1)), index)
            return select(2 * pair + 1 < run_count, entry, length)

        def left_leads(i: Expr, j: Expr) -> Expr:
            return key(line, left(i)) <= key(line, right(j))

        # Of the elements before this place, so many come from the left run and from the right.
        lefts = bisect(
            maximum(place - size, 0), minimum(place, size), lambda i: left_leads(i, place - 1 - i)
        )
        rights = place - lefts
        is_left = (lefts < size) & ((rights >= size) | left_leads(lefts, rights))
        return select(is_left, left(lefts), right(rights))

    return stage((*lines, -(-run_count // 2), min(2 * size, count)), holder)


def _ordinal(value: Expr) -> Expr:
    """An integer that sorts as `value` does, with the two zeros equal and NaN above all."""
    if not value.dtype.is_float:
        return cast(value, INT32) if value.dtype.bits < INT32.bits else value
    value = cast(value, working_float(value.dtype))
    bits = bitcast(abs(value), INT32 if value.dtype.bits == INT32.bits else INT64)
    return select(is_nan(value), bits.dtype.limits[1], select(value < 0, -bits, bits))


@operator
def top_k(x: Tensor, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along `axis` in order, and their int32 indices.

    Of equal elements the earlier comes first. NaN is larger than any number.
    """
    axis, k, largest = axis_of(x, axis), arguments.size("k", k, least=0), flag("largest", largest)
    require(k <= x.sizes[axis], f"k={k} exceeds axis {axis} of shape {x.shape}")
    preserved_quantization(x)

    keys = lines_along(x, axis, lambda value: ~_ordinal(value) if largest else _ordinal(value))
    order = ascending_order(keys, k)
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
    ranks = _lesser_counts(lines_along(x, 0, _ordinal))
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
