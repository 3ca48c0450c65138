"""Greedy suppression, a task for each image and class."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.codegen import END_TASK, FIRST_TASK
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.target import Target
from foveal.backends.lowering.primitives.suppression import suppress
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr
from foveal.ir.index import as_index
from foveal.ir.primitives import Suppression


class _OneVoter:
    """The voters of a task that runs on one thread, whose own candidate is always the best."""

    local_id, size = as_index(0), 1

    def best(self, candidate: Expr, score: Expr) -> Expr:
        return candidate


def lower_suppression(suppression: Suppression, target: Target) -> Sequence[CpuLaunch]:
    images, classes, limit = suppression.shape
    builder, scores = Builder(), suppression.sources[1]
    with builder.loop(FIRST_TASK, END_TASK) as task:
        suppress(builder, suppression, task, _OneVoter())
    return [CpuLaunch(builder.finish(), target, images * classes, scores.size * limit)]
