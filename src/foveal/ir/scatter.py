"""The scatter: a copy of a tensor in which rows that data chooses are updated, in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from foveal.core.dtypes import BOOL, INDEX, INT32, Array
from foveal.ir.arithmetic import cast, clamp, const, equal, minimum, op, select
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Axis, Expr
from foveal.ir.index import as_extent, as_index, ravel, unravel, volume
from foveal.ir.tensor import LONGEST_PLAIN_SUM, Tensor, reduce_while, stage, while_loop
from foveal.ir.updates import Changes, Update

FEWEST_COLUMNS_TO_GATHER = 64


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scatter(Update):
    """A tensor after updates to its rows, which are applied in row-major order.

    The sources are the original, the int32 targets, and the updates. The original and the updates
    are read as lists of rows. A target is the number of the row that its update goes to, or
    `NOWHERE`.
    """

    NOWHERE = -1

    combine: str
    """How an update meets its row: "replace", "add", "mul", "min" or "max"."""
    depth: int
    """How many of the leading axes choose a row."""
    axis: int
    """The only axis of the targets along which one may be repeated."""

    @property
    def parameters(self) -> tuple[object, ...]:
        return self.combine, self.depth, self.axis

    @property
    def donor(self) -> Tensor | None:
        return None if self.is_dense else self.original

    @property
    def is_dense(self) -> bool:
        """Whether it replaces so many wide rows that each is best written once, as by a gather."""
        targets = self.sources[1]
        return (
            self.combine == "replace"
            and self.width.bounds[0] >= FEWEST_COLUMNS_TO_GATHER
            and (4 * as_index(targets.size) - self.rows).bounds[0] > 0
        )

    @property
    def rows(self) -> Expr:
        return as_index(volume(self.shape[: self.depth]))

    @property
    def width(self) -> Expr:
        """The number of elements in a row."""
        return as_index(volume(self.shape[self.depth :]))

    @property
    def lines(self) -> tuple[Expr, Expr, Expr]:
        """The targets' shape as three axes, of which the middle one is `axis`."""
        shape, axis = self.sources[1].shape, self.axis
        before, after = volume(shape[:axis]), volume(shape[axis + 1 :])
        return as_index(before), as_index(shape[axis]), as_index(after)

    @property
    def is_compensated(self) -> bool:
        """Whether a row may have so many floats added that what rounding loses is carried."""
        is_sum = self.combine == "add" and self.dtype.is_float
        return is_sum and self.lines[1].bounds[1] > LONGEST_PLAIN_SUM

    def _update(self, number: Expr, column: Expr) -> tuple[Expr, Expr]:
        """The row that an update goes to, and one of its elements."""
        _, targets, updates = self.sources
        row = cast(targets[unravel(number, targets.shape)], INDEX)
        return row, updates[unravel(number * self.width + column, updates.shape)]

    def changes(self) -> Changes | None:
        if self.is_compensated:
            return None
        turn, unit = Axis(as_extent(self.sources[1].size)), Axis(as_extent(self.width))
        row, term = self._update(as_index(turn), as_index(unit))
        place = clamp(row, 0, self.rows - 1) * self.width + as_index(unit)
        return Changes(turn, (unit,), row > self.NOWHERE, place, term, self.combine)

    def element(self, *position: Expr) -> Expr:
        own, column = unravel(ravel(position, self.shape), (self.rows, self.width))
        last = as_index(self.sources[1].size) - 1

        def step(_: Expr, count: Expr, old: Expr) -> list[Expr]:
            row, term = self._update(number := clamp(cast(count, INDEX), 0, last), column)
            new = term if self.combine == "replace" else op(self.combine, old, term)
            return [number < last, count + 1, select(equal(row, own), new, old)]

        return while_loop([const(True, BOOL), const(0, INT32), self.original[position]], step)[-1]

    def combined(
        self,
        value: Expr,
        first: Expr,
        has_more: Callable[[Expr], Expr],
        update: Callable[[Expr], Expr],
    ) -> Expr:
        """`value` reduced with a run of updates, from the place `first` while `has_more`.

        If `first` is negative there are none.
        """

        def step(_: Expr, place: Expr) -> tuple[Sequence[Expr], Expr]:
            index = cast(place, INDEX)
            return (has_more(index), place + 1), update(index)

        return reduce_while(self.combine, (first >= 0, cast(first, INT32)), step, value)

    def compute(self, shape: tuple[int, ...], *sources: Array) -> Array:
        original, targets, updates = sources
        result, targets = original.copy(), targets.reshape(-1)
        order = np.argsort(targets, kind="stable")[np.count_nonzero(targets == self.NOWHERE) :]
        if result.size and order.size:
            terms = updates.reshape(len(targets), -1)[order]
            rows = result.reshape(-1, terms.shape[1])
            hit, firsts, counts = np.unique(targets[order], return_index=True, return_counts=True)
            runs = np.stack([firsts, firsts + counts - 1]).astype(np.int32)
            is_replaced = self.combine == "replace"
            rows[hit] = terms[runs[1]] if is_replaced else self._reduced(rows[hit], runs, terms)
        return result

    def _reduced(self, values: Array, runs: Array, terms: Array) -> Array:
        """Each row of `values` with its terms, whose first and last are in a column of `runs`."""
        old, new = Tensor(values.shape, self.dtype), Tensor(terms.shape, self.dtype)
        ends = Tensor(runs.shape, INT32)

        def element(row: Expr, column: Expr) -> Expr:
            first, last = (cast(ends[end, row], INDEX) for end in range(2))
            return self.combined(
                old[row, column],
                first,
                lambda place: place < last,
                lambda place: new[minimum(place, last), column],
            )

        return evaluate(stage(values.shape, element), {old: values, new: terms, ends: runs})
