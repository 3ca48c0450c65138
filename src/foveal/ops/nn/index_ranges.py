"""The range that each operator's indices must lie in, and the operator that finds one outside it.

Kernels clamp their indices, so none strays from its tensor. A graph computes `stray_index` beside
each such operator, and the run raises an error if it found one.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from foveal.core.dtypes import FLOAT32, INT32, INT64
from foveal.core.index_checks import (
    FARTHEST_INDEX,
    NO_STRAY_INDEX,
    IndexRule,
    require_no_stray_index,
)
from foveal.ir.arithmetic import cast, clamp, const, is_nan, select
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Expr
from foveal.ir.index import unravel
from foveal.ir.shapes import certainly_at_most, larger, map_dims, smaller
from foveal.ir.tensor import ConstTensor, Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import require_plain
from foveal.ops.definition import AnyOperator, operator
from foveal.ops.nn import gathering, pooling, recurrent, sampling, scattering
from foveal.ops.nn.sizes import from_sizes
from foveal.ops.nn.windows import per_axis


class IndexRange(NamedTuple):
    """The least and the greatest valid index: one of each, or one for each coordinate."""

    lows: tuple[int, ...]
    highs: tuple[int, ...]

    def intersection(self, other: IndexRange) -> IndexRange:
        lows, highs = map(larger, self.lows, other.lows), map(smaller, self.highs, other.highs)
        return IndexRange(tuple(lows), tuple(highs))

    def holds(self, least: float, most: float) -> bool:
        """Whether every index from `least` to `most` is certainly in range."""
        if not (math.isfinite(least) and math.isfinite(most)):
            return False
        pairs = [*((low, int(least)) for low in self.lows), *((int(most), n) for n in self.highs)]
        return all(itertools.starmap(certainly_at_most, pairs))

    def check(self, indices: ConstTensor, reader: str) -> None:
        """Raises if an index of a constant is out of range. Symbolic limits are guarded."""
        columns = indices.data.reshape(-1, len(self.lows)).T
        if indices.dtype.is_integer and not indices.quantization:
            extremes = zip(columns.min(1).tolist(), columns.max(1).tolist(), *self, strict=True)
            if all(low <= least and most <= high for least, most, low, high in extremes):
                return
        rule = IndexRule(reader, *map_dims(int, tuple(self)))
        require_no_stray_index(evaluate(stray_index(indices, *rule[1:])), rule)


def _positions(extents: Sequence[int]) -> IndexRange:
    """The range of indices along axes of these extents, counted from either end."""
    return IndexRange(tuple(-n for n in extents), tuple(n - 1 for n in extents))


def _up_to(high: int) -> IndexRange:
    return IndexRange((0,), (high,))


@operator
def checked_indices(indices: Tensor, lows: Sequence[int], highs: Sequence[int]) -> Tensor:
    """The indices themselves, which must lie in this `IndexRange`, for a format's stricter rule."""
    require_plain("indices", indices)
    return indices


@operator
def stray_index(
    indices: Tensor, lows: Sequence[int], highs: Sequence[int], count: int | None = None
) -> Tensor:
    """The greatest index outside an `IndexRange`, as an int64, or else `NO_STRAY_INDEX`.

    With a `count`, only the first so many are looked at.
    """
    numbers = codes.real(indices) if indices.quantization else indices

    def candidate(number: Expr) -> Expr:
        index = _as_int64(numbers[unravel(number, indices.shape)])
        low, high = (from_sizes(each, [len(each)])[number % len(each)] for each in (lows, highs))
        is_stray = (index < low) | (index > high)
        return select(
            is_stray if count is None else is_stray & (number < count), index, NO_STRAY_INDEX
        )

    return stage((), lambda: reduce("max", [indices.size], candidate, const(NO_STRAY_INDEX, INT64)))


def _as_int64(value: Expr) -> Expr:
    if value.dtype.bits < INT32.bits:
        value = cast(value, FLOAT32 if value.dtype.is_float else INT32)
    if value.dtype.is_float:
        value = select(is_nan(value), FARTHEST_INDEX, value)
    lowest, highest = value.dtype.limits
    return cast(clamp(value, max(lowest, -FARTHEST_INDEX), min(highest, FARTHEST_INDEX)), INT64)


def _along_axis(x: Any, axis: int, **_: Any) -> IndexRange:
    return _positions([x.shape[axis]])


def _along_leading_axes(x: Any, indices: Any, batch_dims: int = 0, **_: Any) -> IndexRange:
    return _positions(x.shape[batch_dims:][: indices.shape[-1]])


def _of_regions(x: Any, **_: Any) -> IndexRange:
    """The range of `roi_pool`'s rows: an image's index, and then corners that may lie anywhere."""
    return IndexRange((0, *[-FARTHEST_INDEX] * 4), (x.shape[0] - 1, *[FARTHEST_INDEX] * 4))


def _of_window(x: Any, size: Any, **_: Any) -> IndexRange:
    return _up_to(math.prod(per_axis("size", size, x.rank - 2)) - 1)


def _of_steps(shares: Any, **_: Any) -> IndexRange:
    return _up_to(shares.shape[0])


INDEX_RANGES: Mapping[AnyOperator, tuple[str, Callable[..., IndexRange]]] = {
    gathering.gather: ("indices", _along_axis),
    gathering.gather_elements: ("indices", _along_axis),
    gathering.gather_nd: ("indices", _along_leading_axes),
    gathering.reverse_sequences: ("lengths", lambda x, axis, **_: _up_to(x.shape[axis])),
    scattering.scatter_elements: ("indices", _along_axis),
    scattering.scatter_nd: ("indices", _along_leading_axes),
    pooling.max_unpool: ("indices", _of_window),
    sampling.roi_align: ("images", lambda x, **_: _up_to(x.shape[0] - 1)),
    sampling.roi_pool: ("rois", _of_regions),
    recurrent.rnn: ("lengths", _of_steps),
    recurrent.gru: ("lengths", _of_steps),
    recurrent.lstm: ("lengths", _of_steps),
    checked_indices: ("indices", lambda lows, highs, **_: IndexRange(tuple(lows), tuple(highs))),
}
"""For each operator: the parameter that holds indices, and their range given all its arguments."""
