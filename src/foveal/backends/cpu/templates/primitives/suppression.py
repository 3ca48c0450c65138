"""Greedy suppression, a task for each image and class.

Each box, from the best down, is compared with those kept, a vector at a time. The boxes are sorted
in growing batches, since the best few often fill the result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.cpu.templates.primitives.loops import WORD_BITS, each_set_bit, in_words
from foveal.backends.cpu.templates.primitives.selection import upper_bound
from foveal.backends.cpu.templates.primitives.shortlist import Shortlist
from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.core.dtypes import BOOL, FLOAT32, INDEX, INT32
from foveal.ir.arithmetic import (
    cast,
    const,
    equal,
    fold_lanes,
    is_nan,
    maximum,
    minimum,
    select,
    splat,
)
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.index import as_index
from foveal.ir.intrinsics import lane_bits
from foveal.ir.primitives import ArgSort, Suppression
from foveal.ir.tensor import Tensor, load

_SIDES = 4
_FIRST_BATCH_PER_PLACE = 2
_BATCH_GROWTH = 8


def lower_suppression(suppression: Suppression, target: Target) -> Sequence[CpuLaunch]:
    boxes, scores, overlap = suppression.sources
    images, classes, limit = suppression.shape
    builder, box_count, lanes = Builder(), as_index(scores.shape[2]), target.lanes(FLOAT32)
    plane = (minimum(box_count, limit) // lanes + 1) * lanes
    planes = Tensor((images * classes * _SIDES * plane,), FLOAT32)

    def slot(side: int, place: Expr) -> Expr:
        """Where one side of a kept box lies. The tasks of a range use the same planes in turn."""
        return (FIRST_TASK * _SIDES + side) * plane + place

    def survives(corners: Sequence[Expr], kept: Expr) -> Expr:
        is_clear = builder.variable(const(True, BOOL), "is_clear")
        compared = builder.variable(as_index(0), "compared")
        with builder.while_(is_clear & (compared < kept)):
            places = compared + lane_numbers(lanes)
            better = [planes[slot(side, places)] for side in range(_SIDES)]
            clashes = Suppression.clash(better, corners, load(overlap, (as_index(0),)))
            is_kept = cast(lane_numbers(lanes), INT32) < cast(kept - compared, INT32)
            builder.assign(is_clear, equal(lane_bits(clashes & is_kept), 0))
            builder.assign(compared, compared + lanes)
        return is_clear

    with builder.loop(FIRST_TASK, END_TASK) as task:
        kept = builder.variable(as_index(0), "kept")
        with _best_first(builder, suppression, task, kept < limit, lanes) as box:
            first = (task // classes * box_count + box) * _SIDES
            corners = [builder.let(load(boxes, (first + side,))) for side in range(_SIDES)]
            with builder.if_(survives(corners, kept)):
                for side, corner in enumerate(corners):
                    builder.store(planes, slot(side, kept), corner)
                builder.store(suppression, task * limit + kept, box)
                builder.assign(kept, kept + 1)
        with builder.loop(builder.let(kept), limit) as place:
            builder.store(suppression, task * limit + place, Suppression.NONE)
    return [CpuLaunch(builder.finish(), target, images * classes, scores.size * plane // lanes)]


@contextmanager
def _best_first(
    builder: Builder, suppression: Suppression, task: Expr, has_room: Expr, lanes: int
) -> Iterator[Expr]:
    """Loops over a task's boxes that have a score, the best first, while `has_room` holds."""
    _, scores, _ = suppression.sources
    images, classes, box_count = map(as_index, scores.shape)
    tasks, (lowest, nan_key) = images * classes, INT32.limits

    def score(box: Expr) -> Expr:
        return load(scores, (task * box_count + box,))

    def key(box: Expr) -> Expr:
        return ArgSort.key(-score(box))

    # Where few boxes have a score, as after a threshold, one batch takes them all.
    tally = builder.variable(splat(const(0, INT32), lanes), "tally")
    with builder.loop(0, box_count // lanes) as vector:
        is_scored = ~is_nan(score(vector * lanes + lane_numbers(lanes)))
        builder.assign(tally, tally + cast(is_scored, INT32))
    most_scored = builder.let(cast(fold_lanes("add", tally), INDEX) + box_count % lanes)

    first_batch = minimum(suppression.shape[2], box_count) * _FIRST_BATCH_PER_PLACE
    wanted = builder.variable(first_batch, "wanted")
    last_visited = builder.variable(const(lowest, INT32), "last_visited")
    with builder.while_(has_room & (last_visited < nan_key - 1)):
        builder.assign(wanted, select(2 * wanted < most_scored, wanted, box_count))
        bound = upper_bound(builder, key, box_count, builder.let(wanted), tasks, lanes)
        last = builder.let(minimum(bound, nan_key - 1))
        batch = Shortlist(builder, tasks, box_count, INT32, lanes)
        for word, (bits,) in in_words(
            builder, box_count, lambda box: (key(box) > last_visited) & (key(box) <= last)
        ):
            with each_set_bit(builder, bits) as bit:
                batch.append(key(word * WORD_BITS + bit), word * WORD_BITS + bit)
        batch.sort()
        rank = builder.variable(as_index(0), "rank")
        with builder.while_(has_room & (rank < batch.length)):
            yield builder.let(batch[rank])
            builder.assign(rank, rank + 1)
        builder.assign(last_visited, maximum(last_visited, last))  # Bounds are loose, and can fall.
        builder.assign(wanted, wanted * _BATCH_GROWTH)
