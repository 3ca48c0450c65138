"""The template for norms and softmax: some work-items take a row through all its passes.

They share each statistic in local memory. A short row is unrolled, so that it is read once and
stays in registers. A long one is read again from the cache. Where a few very long rows would leave
the device idle, each is cut into pieces for many work-groups, and each pass is a kernel.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import Candidates, GpuKernel
from foveal.backends.gpu.work_items import SPLITS_THAT_FILL_A_LINE, query_local_id
from foveal.backends.lowering.loops.axes import (
    StripMining,
    ceil_divide,
    fuse_axes,
    lane_numbers,
    power_of_two_below,
    strides_along,
)
from foveal.backends.lowering.loops.writes import (
    Write,
    emit,
    points,
    run_reductions,
    substitute_writes,
)
from foveal.backends.lowering.statistics import Normalisation, Statistic
from foveal.ir.arithmetic import equal, fold_lanes, minimum, op, select, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr
from foveal.ir.index import as_extent, as_index, is_multiple, known, stride, unravel, volume
from foveal.ir.tensor import Tensor, load, neutral, reduce_over
from foveal.ir.traverse import hinted, substitute

MOST_UNROLLED_STEPS = 8
"""The most loads of one operand that a work-item has in flight."""

MOST_UNCUT_ITERATIONS = 8
"""So many waits for those loads in each pass take less time than further launches would."""

_LANES = 4


def normalisation_kernels(
    norm: Normalisation, capabilities: Capabilities, fewest_splits: int = 1
) -> list[Candidates]:
    """The kernels, in order, each with a candidate for each number of work-items to a row.

    A write that is the same all along the row is done once.
    """
    rows = hinted(volume(axis.extent for axis in norm.across))
    vectors = hinted(volume(axis.extent for axis in norm.along)) // _lanes(norm)
    most = power_of_two_below(min(vectors, capabilities.largest_group))
    wanted = max(capabilities.busy_items // rows, fewest_splits)
    if capabilities.has_local_memory and _lies_along_memory(norm):
        wanted = max(wanted, SPLITS_THAT_FILL_A_LINE, 2 * vectors // MOST_UNROLLED_STEPS)
    best, pieces = min(power_of_two_below(wanted), most), 1
    is_long = vectors > best * MOST_UNROLLED_STEPS * MOST_UNCUT_ITERATIONS
    if is_long and 2 * rows * best <= capabilities.busy_items:
        if not _lies_along_memory(norm):
            best = power_of_two_below(best // min(rows, SPLITS_THAT_FILL_A_LINE))
        filling = 2 * capabilities.busy_items // rows
        pieces = min(filling // best, vectors // (best * MOST_UNROLLED_STEPS), best * _LANES**2)
    across = volume(axis.extent for axis in norm.across)
    partials = [Tensor((pieces, across), each.name.dtype) for each in norm.statistics]
    counts = sorted(
        (1 << shift for shift in range(most.bit_length())), key=lambda n: max(n / best, best / n)
    )

    def lower(splits: int, number: int) -> GpuKernel:
        kernel = _RowKernel(norm, splits, pieces, capabilities)
        return kernel.one_pass(number, partials) if pieces > 1 else kernel.all_passes()

    return [
        {f"{splits} to a row": functools.partial(lower, splits, number) for splits in counts}
        for number in range(len(partials) + 1 if pieces > 1 else 1)
    ]


def _lies_along_memory(norm: Normalisation) -> bool:
    terms = (each.term for each in norm.statistics)
    return bool(norm.along) and 1 in strides_along(norm.along[-1], *terms)


def _lanes(norm: Normalisation) -> int:
    """The width of the vectors along a row: 1 unless they are whole and contiguous."""
    if not _lies_along_memory(norm):
        return 1
    last, values = norm.along[-1], [norm.write.value, *(each.term for each in norm.statistics)]
    if strides_along(last, *values) | {stride(norm.write.offset, last)} != {1}:
        return 1
    return next(n for n in (_LANES, 2, 1) if is_multiple(as_index(last.extent), n))


class _RowKernel:
    """Writes a kernel in which `splits` work-items share each of the `pieces` of a row."""

    def __init__(
        self, norm: Normalisation, splits: int, pieces: int, capabilities: Capabilities
    ) -> None:
        self._norm, self._splits, self._lanes = norm, splits, _lanes(norm)
        self._builder = builder = Builder()
        size = max(power_of_two_below(capabilities.group_size), splits)
        self._capabilities = dataclasses.replace(capabilities, group_size=size)
        self._rows, (self._row, self._position) = size // splits, fuse_axes(norm.across)
        self._group = Axis(StripMining(self._row.extent, self._rows).count * pieces)
        group, local_id = builder.query(self._group, "group_id", 0), query_local_id(builder, size)
        if _lies_along_memory(norm):
            self._place, self._split = unravel(local_id, (self._rows, splits))
        else:
            self._split, self._place = unravel(local_id, (splits, self._rows))
        # Spare work-items repeat the last row: all must reach the barriers.
        wanted, self._piece = group // pieces * self._rows + self._place, group % pieces
        builder.define(self._row, minimum(wanted, self._row.extent - 1))
        self._has_row = wanted < self._row.extent

        vector, along = fuse_axes(norm.along)
        if self._lanes > 1:
            *outer, last = norm.along
            vector, along = fuse_axes([*outer, run := Axis(as_extent(last.extent // self._lanes))])
            along[last] = along.pop(run) * self._lanes + lane_numbers(self._lanes)
        steps = StripMining(vector.extent, splits * pieces).count
        most = min(hinted(steps), MOST_UNROLLED_STEPS)
        self._iteration, self._step = Axis(StripMining(steps, most).count, "k"), Axis(most, "k")
        number = ((as_index(self._iteration) * pieces + self._piece) * most + self._step) * splits
        number += self._split
        own = {vector: minimum(number, vector.extent - 1)}
        self._at = self._position | {axis: substitute(x, own) for axis, x in along.items()}
        self._is_inside = number < vector.extent

    def all_passes(self) -> GpuKernel:
        """The kernel for whole rows."""
        for statistic in self._norm.statistics:
            self._define(statistic, self._of_the_piece(statistic))
        self._write()
        return self._finish()

    def one_pass(self, number: int, partials: Sequence[Tensor]) -> GpuKernel:
        """The kernel for one statistic, or last of all the write, given those of earlier pieces."""
        statistics, rows = self._norm.statistics, self._row.extent
        for statistic, stored in zip(statistics[:number], partials, strict=False):
            pieces, kind = known(stored.shape[0]), statistic.kind
            step = Axis(ceil_divide(pieces, self._splits), "k")
            piece = as_index(step) * self._splits + self._split
            term = load(stored, (minimum(piece, pieces - 1) * rows + self._row,))
            term = select(piece < pieces, term, neutral(kind, term.dtype))
            self._define(statistic, self._shared(kind, reduce_over(kind, [step], term)))
        if number < len(statistics):
            found = self._of_the_piece(statistics[number])
            self._write_once(Write(partials[number], self._piece * rows + self._row, found))
        else:
            self._write()
        return self._finish()

    def _finish(self) -> GpuKernel:
        kernel = self._builder.finish()
        return GpuKernel(kernel, self._capabilities, self._group.extent, cooperates=True)

    def _define(self, statistic: Statistic, whole: Expr) -> None:
        initial = substitute(statistic.initial, self._position)
        self._builder.define(statistic.name, op(statistic.kind, initial, whole))

    def _of_the_piece(self, statistic: Statistic) -> Expr:
        kind, term = statistic.kind, substitute(statistic.term, self._at)
        term = splat(select(self._is_inside, term, neutral(kind, term.dtype)), self._lanes)
        terms = (substitute(term, point) for point in points([self._step]))
        unrolled = functools.reduce(functools.partial(op, kind), terms)
        return self._shared(kind, reduce_over(kind, [self._iteration], unrolled))

    def _shared(self, kind: str, own: Expr) -> Expr:
        """A work-item's own reduction, combined with the others of its row, in rounds of a few."""
        builder, split, splits = self._builder, self._split, self._splits
        part, apart = fold_lanes(kind, run_reductions(builder, [own])[0]), 1
        while apart < splits:
            count = min(splits // apart, _LANES**2)
            scratch = builder.allocate(self._rows * splits, part.dtype, shared=True)
            # The parts that are combined in this round lie side by side.
            first = (split // (apart * count) * apart + split % apart) * count
            first += self._place * splits
            builder.store(scratch, first + split // apart % count, part)
            builder.call("barrier")
            lanes = min(count, _LANES)
            runs = (scratch[first + n + lane_numbers(lanes)] for n in range(0, count, lanes))
            combined = functools.reduce(functools.partial(op, kind), runs)
            part, apart = builder.let(fold_lanes(kind, combined)), apart * count
        return part

    def _write_once(self, write: Write) -> None:
        with self._builder.if_(self._has_row & equal(self._split, 0)):
            emit(self._builder, [write])

    def _write(self) -> None:
        builder, norm = self._builder, self._norm
        (write,) = substitute_writes([norm.write], self._at)
        if norm.write.offset.free.isdisjoint(norm.along):
            self._write_once(write)
            return
        with builder.loop(0, self._iteration.extent) as iteration:
            steps = map(as_index, range(known(self._step.extent)))
            places = [{self._iteration: iteration, self._step: step} for step in steps]
            # All the loads precede the first branch, so that they are in flight together.
            values = [builder.let(substitute(write.value, each)) for each in places]
            for each, value in zip(places, values, strict=True):
                with builder.if_(self._has_row & substitute(self._is_inside, each)):
                    builder.store(write.tensor, substitute(write.offset, each), value)
