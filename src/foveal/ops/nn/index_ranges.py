"""The range that each operator's indices must lie in, and the operator that finds one outside it.

Kernels clamp their indices, so none strays from its tensor. A graph computes `stray_index` beside
each such operator, and the run raises an error if it found one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from foveal.core.dtypes import FLOAT32, INT32, INT64
from foveal.core.index_checks import NO_STRAY_INDEX, require_no_stray_index
from foveal.core.types import TensorType
from foveal.ir.arithmetic import cast, clamp, const, is_nan, select
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Expr
from foveal.ir.index import unravel
from foveal.ir.tensor import Tensor, reduce, stage
from foveal.ops import codes
from foveal.ops.arguments import require_plain
from foveal.ops.definition import AnyOperator, operator
from foveal.ops.nn import gathering, pooling, recurrent, sampling, scattering
from foveal.ops.nn.windows import per_axis

_FARTHEST = 2**62
"""Indices are limited to this, so that none is taken for `NO_STRAY_INDEX`."""


class IndexRange(NamedTuple):
    """The least and the greatest valid index: one of each, or one for each coordinate."""

    lows: tuple[int, ...]
    highs: tuple[int, ...]

    def intersection(self, other: IndexRange) -> IndexRange:
        lows, highs = map(max, self.lows, other.lows), map(min, self.highs, other.highs)
        return IndexRange(tuple(lows), tuple(highs))

    def holds(self, indices: TensorType) -> bool:
        """Whether no tensor of this type can be out of range."""
        if not indices.size:
            return True
        low, high = indices.dtype.limits
        return not indices.quantization and max(self.lows) <= low and high <= min(self.highs)

    def rule_of(self, reader: str) -> str:
        pairs = zip(self.lows, self.highs, strict=True)
        limits = " and ".join(f"{low} to {high}" for low, high in pairs if high < _FARTHEST)
        return f"{reader}: an index is out of range; it must be from {limits}"

    def check(self, indices: Tensor, reader: str) -> None:
        """Raises if an index of a constant tensor is out of range."""
        require_no_stray_index(evaluate(stray_index(indices, *self)), self.rule_of(reader))


def _positions(extents: Sequence[int]) -> IndexRange:
    """Along axes of these extents, counted from either end."""
    return IndexRange(tuple(-n for n in extents), tuple(n - 1 for n in extents))


def _up_to(high: int) -> IndexRange:
    return IndexRange((0,), (high,))


@operator
def checked_indices(indices: Tensor, lows: Sequence[int], highs: Sequence[int]) -> Tensor:
    """The indices themselves, which must lie in this `IndexRange`, for a format's stricter rule."""
    require_plain("indices", indices)
    return indices


@operator
def stray_index(indices: Tensor, lows: Sequence[int], highs: Sequence[int]) -> Tensor:
    """The greatest index outside an `IndexRange`, as an int64, or else `NO_STRAY_INDEX`."""
    numbers = codes.real(indices) if indices.quantization else indices

    def candidate(number: Expr) -> Expr:
        index = _as_int64(numbers[unravel(number, indices.shape)])
        low, high = (codes.per_channel(each, INT64, number % len(each)) for each in (lows, highs))
        return select((index < low) | (index > high), index, NO_STRAY_INDEX)

    return stage((), lambda: reduce("max", [indices.size], candidate, const(NO_STRAY_INDEX, INT64)))


def _as_int64(value: Expr) -> Expr:
    if value.dtype.bits < INT32.bits:
        value = cast(value, FLOAT32 if value.dtype.is_float else INT32)
    if value.dtype.is_float:
        value = select(is_nan(value), _FARTHEST, value)
    lowest, highest = value.dtype.limits
    return cast(clamp(value, max(lowest, -_FARTHEST), min(highest, _FARTHEST)), INT64)


def _along_axis(x: Any, axis: int, **_: Any) -> IndexRange:
    return _positions([x.shape[axis]])


def _along_leading_axes(x: Any, indices: Any, batch_dims: int = 0, **_: Any) -> IndexRange:
    return _positions(x.shape[batch_dims:][: indices.shape[-1]])


def _of_regions(x: Any, **_: Any) -> IndexRange:
    """Only the first column is an index. The corners that follow may lie anywhere."""
    return IndexRange((0, *[-_FARTHEST] * 4), (x.shape[0] - 1, *[_FARTHEST] * 4))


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
