"""Greedy non-maximum suppression for one image and class. It needs no sort.

One scan of a list of candidates drops those that the last choice suppresses and finds the next.
Several workers may share the boxes: each then keeps a list of its own, and they vote on the best.
"""

from __future__ import annotations

from typing import Protocol

from foveal.core.dtypes import FLOAT32, INDEX, INT32
from foveal.ir.arithmetic import cast, const, equal, is_nan, not_equal, select
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.index import as_index
from foveal.ir.primitives import Suppression
from foveal.ir.tensor import Tensor, load


class Voters(Protocol):
    """The workers that share one task, as one of them sees it: a work-group, or a lone thread."""

    @property
    def local_id(self) -> Expr:
        """This worker's number, from 0 up to `size`."""

    @property
    def size(self) -> int: ...

    def best(self, candidate: Expr, score: Expr) -> Expr:
        """The workers' best-scoring candidate that is not negative; of equals, the least."""


def suppress(builder: Builder, suppression: Suppression, task: Expr, voters: Voters) -> None:
    """Emits the suppression for the image and class that `task` numbers."""
    boxes, scores, overlap = suppression.sources
    _, classes, box_count = scores.shape
    limit, worker, workers = suppression.shape[2], voters.local_id, voters.size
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
        chosen = builder.let(voters.best(select(count > 0, best, Suppression.NONE), best_score))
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
