"""Greedy suppression, a task for each image and class. It needs no sort.

One pass over the list of candidates drops those that the last choice suppresses and finds the next.
"""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.core.dtypes import FLOAT32, INDEX
from foveal.ir.arithmetic import const, is_nan, not_equal
from foveal.ir.builder import Builder
from foveal.ir.collectives import Suppression
from foveal.ir.expr import Expr
from foveal.ir.index import as_index
from foveal.ir.tensor import Tensor, load


def lower_suppression(suppression: Suppression, target: Target) -> Sequence[CpuLaunch]:
    boxes, scores, overlap = suppression.sources
    images, classes, box_count = scores.known_shape
    limit = suppression.known_extent(2)
    lists = Tensor((images * classes * box_count,), INDEX)
    builder = Builder()
    with builder.loop(FIRST_TASK, END_TASK) as task:
        count = builder.variable(as_index(0), "count")
        best = builder.variable(as_index(0), "best")
        best_score = builder.variable(const(0, FLOAT32), "best_score")

        def score_of(box: Expr) -> Expr:
            return load(scores, (task * box_count + box,))

        def enlist(box: Expr) -> None:
            score = builder.let(score_of(box))
            with builder.if_((count < 1) | (score > best_score)):
                builder.assign(best, box)
                builder.assign(best_score, score)
            builder.store(lists, task * box_count + count, box)
            builder.assign(count, count + 1)

        def corners(box: Expr) -> list[Expr]:
            return [
                builder.let(load(boxes, ((task // classes * box_count + box) * 4 + side,)))
                for side in range(4)
            ]

        with builder.loop(0, box_count) as box, builder.if_(~is_nan(score_of(box))):
            enlist(box)
        with builder.loop(0, limit) as place:
            builder.store(suppression, task * limit + place, Suppression.NONE)
            with builder.if_(count > 0):
                chosen, listed = builder.let(best), builder.let(count)
                builder.store(suppression, task * limit + place, chosen)
                chosen_corners = corners(chosen)
                builder.assign(count, 0)
                with builder.loop(0, listed) as entry:
                    box = builder.let(lists[task * box_count + entry])
                    clashes = Suppression.clash(
                        chosen_corners, corners(box), load(overlap, (as_index(0),))
                    )
                    with builder.if_(not_equal(box, chosen) & ~clashes):
                        enlist(box)
    return [CpuLaunch(builder.finish(), target, images * classes, scores.size * limit)]
