"""Scatters: each update is applied in turn to the result, which already holds the original.

Tasks share out what cannot meet: the lines before the scatter's axis, and the columns of wide rows.
A dense scatter writes each row only once, from the original or from its last update.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK, THREADS
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.map import ELEMENTS_PER_TASK
from foveal.backends.cpu.templates.primitives.loops import in_vectors
from foveal.core.dtypes import INDEX, INT32, UINT8
from foveal.ir.arithmetic import add_with_error, cast, clamp, const, minimum, op, select, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.index import as_index, unravel
from foveal.ir.scatter import Scatter
from foveal.ir.tensor import LONGEST_PLAIN_SUM, Tensor, load
from foveal.ir.traverse import hinted

FEWEST_COLUMNS_PER_BAND = 1024
INSTRUCTIONS_PER_TARGET = 8
COUNTS_CLEARED_PER_TARGET = 64
"""How many counts are cleared in a row in the time that it takes to find and clear one."""


def lower_scatter(scatter: Scatter, target: Target) -> Sequence[CpuLaunch]:
    if scatter.is_dense:
        return _gather_rows(scatter, target)
    return _update_in_turn(scatter, target)


class _Bands:
    """A band of the columns of every row for each thread, if the rows are wide."""

    def __init__(self, scatter: Scatter, target: Target) -> None:
        self._width, self._lanes = scatter.width, target.lanes(scatter.dtype)
        self.count = clamp(self._width // FEWEST_COLUMNS_PER_BAND, 1, THREADS)

    def columns(self, builder: Builder, band: Expr) -> Iterator[Expr]:
        first, end = (self._width * each // self.count for each in (band, band + 1))
        return (first + column for column in in_vectors(builder, end - first, self._lanes))


def _gather_rows(scatter: Scatter, target: Target) -> Sequence[CpuLaunch]:
    original, targets, updates = scatter.sources
    bands, width = _Bands(scatter, target), scatter.width
    lasts = Tensor((scatter.rows,), INT32)

    def find_lasts() -> CpuLaunch:
        builder = Builder()
        for row in in_vectors(builder, scatter.rows, target.lanes(INT32)):
            builder.store(lasts, row, splat(const(-1, INT32), row.lanes))
        with builder.loop(0, targets.size) as number, _target_of(builder, scatter, number) as row:
            builder.store(lasts, row, number)
        return CpuLaunch(builder.finish(), target, 1, targets.size * INSTRUCTIONS_PER_TARGET)

    def gather() -> CpuLaunch:
        builder = Builder()
        with builder.loop(FIRST_TASK, END_TASK) as task:
            row, band = unravel(task, (scatter.rows, bands.count))
            last = builder.let(cast(lasts[row], INDEX))

            def copy(source: Tensor, number: Expr) -> None:
                for column in bands.columns(builder, band):
                    value = load(source, (number * width + column,))
                    builder.store(scatter, row * width + column, value)

            with builder.if_(last < 0):
                copy(original, row)
            with builder.else_():
                copy(updates, last)
        return CpuLaunch(builder.finish(), target, scatter.rows * bands.count, scatter.size // 4)

    return [find_lasts(), gather()]


def _update_in_turn(scatter: Scatter, target: Target) -> Sequence[CpuLaunch]:
    _, targets, updates = scatter.sources
    (before, count, after), width, bands = scatter.lines, scatter.width, _Bands(scatter, target)
    sums = None
    if scatter.is_compensated:
        sums = _CompensatedSums(scatter, bands.count * scatter.rows)
    is_crowded = hinted(scatter.rows) <= hinted(targets.size) * COUNTS_CLEARED_PER_TARGET
    launches = [_clear(sums.counts, target)] if sums and is_crowded else []

    builder = Builder()
    with builder.loop(FIRST_TASK, END_TASK) as task:
        line, band = unravel(task, (before, bands.count))
        numbers = line * count * after, (line + 1) * count * after
        if sums and not is_crowded:
            with builder.loop(*numbers) as number, _target_of(builder, scatter, number) as row:
                builder.store(sums.counts, band * scatter.rows + row, 0)
        with builder.loop(*numbers) as number, _target_of(builder, scatter, number) as row:

            def terms() -> Iterator[tuple[Expr, Expr]]:
                for column in bands.columns(builder, band):
                    yield row * width + column, load(updates, (number * width + column,))

            if sums:
                sums.add(builder, band * scatter.rows + row, terms)
            else:
                _apply(builder, scatter, terms())
    cost = targets.size * INSTRUCTIONS_PER_TARGET + updates.size // 2
    return [*launches, CpuLaunch(builder.finish(), target, before * bands.count, cost)]


@contextmanager
def _target_of(builder: Builder, scatter: Scatter, number: Expr) -> Iterator[Expr]:
    """Yields the row that an update goes to, in a branch that is skipped if it has none."""
    row = builder.let(cast(load(scatter.sources[1], (number,)), INDEX))
    with builder.if_(row > Scatter.NOWHERE):
        yield row


def _clear(tensor: Tensor, target: Target) -> CpuLaunch:
    """The kernel that fills a tensor with zeros."""
    builder, size, lanes = Builder(), as_index(tensor.size), target.lanes(tensor.dtype)
    start = FIRST_TASK * ELEMENTS_PER_TASK
    length = builder.let(minimum(END_TASK * ELEMENTS_PER_TASK, size) - start)
    for place in in_vectors(builder, length, lanes):
        builder.store(tensor, start + place, splat(const(0, tensor.dtype), place.lanes))
    tasks = (size + ELEMENTS_PER_TASK - 1) // ELEMENTS_PER_TASK
    return CpuLaunch(builder.finish(), target, tasks, 2 * size // lanes)


def _apply(builder: Builder, scatter: Scatter, terms: Iterator[tuple[Expr, Expr]]) -> None:
    """Emits one update, given as the offset and the term of each of its vectors."""
    for place, term in terms:
        if scatter.combine == "replace":
            builder.store(scatter, place, term)
        else:
            builder.store(scatter, place, op(scatter.combine, load(scatter, (place,)), term))


class _CompensatedSums:
    """The state of `reduce_while`'s float sum for every element, so that the bits are the same.

    What rounding lost is neither written nor read until a row has had many updates.
    """

    def __init__(self, scatter: Scatter, counters: Expr) -> None:
        self._scatter, self._lost = scatter, Tensor((scatter.size,), scatter.dtype)
        self.counts = Tensor((counters,), UINT8)

    def add(
        self, builder: Builder, counter: Expr, terms: Callable[[], Iterator[tuple[Expr, Expr]]]
    ) -> None:
        """Emits one update of the row, or band of a row, that `counter` numbers."""
        scatter, count = self._scatter, builder.let(self.counts[counter])
        builder.store(self.counts, counter, minimum(count + 1, LONGEST_PLAIN_SUM))
        with builder.if_(count < LONGEST_PLAIN_SUM - 1):
            _apply(builder, scatter, terms())
        with builder.else_():
            for place, term in terms():
                corrected = select(count < LONGEST_PLAIN_SUM, term, term + self._lost[place])
                total, lost = map(builder.let, add_with_error(load(scatter, (place,)), corrected))
                builder.store(scatter, place, total)
                builder.store(self._lost, place, lost)
