"""A stable merge sort, in which each element of each round finds its own source.

Short runs are ordered by counting, and then merged in pairs by bisection. That costs n log(n)^2 in
all, and less when only the first few are wanted, as every run is cut to that length.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.lowering.stages import Slice
from foveal.core.dtypes import INDEX, INT32
from foveal.ir.arithmetic import cast, clamp, equal, maximum, minimum, select
from foveal.ir.expr import Expr
from foveal.ir.primitives import ArgSort
from foveal.ir.search import bisect
from foveal.ir.tensor import Stage, Tensor, reduce, stage
from foveal.ir.traverse import inline

_COUNTED_RUN = 128
"""The length of the runs that are sorted by counting.

Counting is quadratic but reads whole vectors, and saves a kernel for each doubling.
"""


class MergeSort:
    """The `rounds` of a sort whose extents are known, as stages. The last fills its result."""

    def __init__(self, ordering: ArgSort) -> None:
        (self._keys,) = ordering.sources
        self._length, self._count = self._keys.known_extent(-1), ordering.known_extent(-1)
        self.rounds: list[Stage] = []
        runs = self._counted_runs()
        while runs.shape[-2] != 1:
            runs = self._merged_runs(self._stored(runs))

        def only_run(*position: Expr) -> Expr:
            return inline(runs[(*position[:-1], 0, position[-1])], lambda a: a.tensor is runs)

        self._stored(stage(ordering.shape, only_run), ordering)

    def _stored(self, values: Stage, whole: Tensor | None = None) -> Tensor:
        """Adds a round that stores a stage in `whole`, or else in scratch, and returns that."""
        shape, dtype, corner = values.shape, values.dtype, (0,) * values.rank
        whole = whole or Tensor(shape, dtype)
        self.rounds.append(
            Slice(shape, dtype, axes=values.axes, body=values.body, whole=whole, corner=corner)
        )
        return whole

    def _key(self, line: Sequence[Expr], index: Expr) -> Expr:
        """An index's key. Indices beyond the end fill the last run, and sort after all others."""
        keys = self._keys
        return select(index < self._length, _nearest(keys, line, index), keys.dtype.limits[1])

    def _counted_runs(self) -> Stage:
        """The sorted indices of each short run, from a count of the keys before each."""
        size = min(self._length, _COUNTED_RUN)
        outer = (*self._keys.shape[:-1], -(-self._length // size))

        def rank(*position: Expr) -> Expr:
            *line, run, own = position

            def precedes(other: Expr) -> Expr:
                theirs, ours = (self._key(line, run * size + each) for each in (other, own))
                return cast((theirs < ours) | equal(theirs, ours) & (other < own), INT32)

            return reduce("add", [size], precedes)

        ranks = self._stored(stage((*outer, size), rank))

        def holder(*position: Expr) -> Expr:
            *line, run, place = position

            def if_ranked_here(member: Expr) -> Expr:
                is_here = equal(ranks[(*line, run, member)], cast(place, INT32))
                return select(is_here, cast(run * size + member, INT32), 0)

            return reduce("max", [size], if_ranked_here)

        return stage((*outer, min(size, self._count)), holder)

    def _merged_runs(self, runs: Tensor) -> Stage:
        """The runs merged in pairs, and each cut to the wanted length."""
        run_count, size = runs.known_extent(-2), runs.known_extent(-1)

        def holder(*position: Expr) -> Expr:
            *line, pair, _ = position
            place = cast(position[-1], INT32)

            def left(index: Expr) -> Expr:
                return _nearest(runs, (*line, 2 * pair), index)

            def right(index: Expr) -> Expr:
                entry = _nearest(runs, (*line, minimum(2 * pair + 1, run_count - 1)), index)
                return select(2 * pair + 1 < run_count, entry, self._length)

            def left_leads(i: Expr, j: Expr) -> Expr:
                return self._key(line, left(i)) <= self._key(line, right(j))

            # Of the elements before this place, so many come from the left run and from the right.
            fewest, most = maximum(place - size, 0), minimum(place, size)
            lefts = bisect(fewest, most, lambda i: left_leads(i, place - 1 - i))
            rights = place - lefts
            is_left = (lefts < size) & ((rights >= size) | left_leads(lefts, rights))
            return select(is_left, left(lefts), right(rights))

        return stage((*runs.shape[:-2], -(-run_count // 2), min(2 * size, self._count)), holder)


def _nearest(tensor: Tensor, line: Sequence[Expr], index: Expr) -> Expr:
    """The element of a line that is nearest to an index."""
    return tensor[(*line, cast(clamp(index, 0, tensor.known_extent(-1) - 1), INDEX))]
