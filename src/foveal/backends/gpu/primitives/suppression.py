"""Greedy suppression, with a group of work-items for each image and class. It needs no sort.

One scan of a list of candidates drops those that the last choice suppresses and finds the next.
The work-items share the boxes: each keeps a list of its own, and they vote on the best.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from foveal.backends.gpu.capabilities import Capabilities
from foveal.backends.gpu.launch import GpuKernel
from foveal.backends.gpu.primitives.work_groups import LineGroup, kernel_over_lines
from foveal.core.dtypes import FLOAT32, INDEX, INT32
from foveal.ir.arithmetic import cast, const, equal, is_nan, not_equal, select
from foveal.ir.expr import Expr
from foveal.ir.index import as_index
from foveal.ir.primitives import Suppression
from foveal.ir.tensor import Tensor, load


def lower_suppression(suppression: Suppression, capabilities: Capabilities) -> Sequence[GpuKernel]:
    images, classes, _ = suppression.shape
    return [kernel_over_lines(images * classes, partial(_suppress, suppression), capabilities)]


def _suppress(suppression: Suppression, group: LineGroup) -> None:
    """Emits the suppression for one group's image and class."""
    builder, task = group.builder, group.line
    boxes, scores, overlap = suppression.sources
    _, classes, box_count = scores.shape
    limit, worker, workers = suppression.shape[2], group.local_id, group.size
    lists = Tensor((scores.size,), INT32)
    count = builder.variable(as_index(0), "count")
    best = builder.variable(as_index(0), "best")
    best_score = builder.variable(const(0, FLOAT32), "best_score")

    def own(entry: Expr) -> Expr:
        """The index of this worker's entry. Workers' boxes are interleaved, as are their lists."""
        return entry * workers + worker

    def score_of(box: Expr) -> Expr:
        return load(scores, (task * box_count + box,))

    def enlist(box: Expr) -> None:
        score = builder.let(score_of(box))
        with builder.if_((count < 1) | (score > best_score)):
            builder.assign(best, box)
            builder.assign(best_score, score)
        builder.store(lists, task * box_count + own(count), box)
        builder.assign(count, count + 1)

    def corners(box: Expr) -> list[Expr]:
        first = (task // classes * box_count + box) * 4
        return [builder.let(load(boxes, (first + side,))) for side in range(4)]

    share = (box_count + workers - 1 - worker) // workers
    with builder.loop(0, share) as entry, builder.if_(~is_nan(score_of(own(entry)))):
        enlist(own(entry))
    with builder.loop(0, limit) as place:
        chosen = builder.let(group.best(select(count > 0, best, Suppression.NONE), best_score))
        with builder.if_(equal(worker, 0)):
            builder.store(suppression, task * limit + place, chosen)
        with builder.if_(count > 0):
            listed, chosen_corners = builder.let(count), corners(chosen)
            builder.assign(count, 0)
            with builder.loop(0, listed) as entry:
                box = builder.let(cast(lists[task * box_count + own(entry)], INDEX))
                clashes = Suppression.clash(
                    chosen_corners, corners(box), load(overlap, (as_index(0),))
                )
                with builder.if_(not_equal(box, chosen) & ~clashes):
                    enlist(box)
