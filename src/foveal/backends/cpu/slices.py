"""Cuts a long run into several native calls, since Python sees Ctrl-C only between them."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.backends.cpu.pool import Leader, Pool, StepField
from foveal.core.dtypes import Array

MOST_COST_OF_A_CALL = 2**30
"""Instructions for each thread: a fraction of a second."""


def is_one_call(costs: Sequence[int], pool: Pool) -> bool:
    return sum(costs) <= MOST_COST_OF_A_CALL * pool.threads


def leader_of(steps: Array, costs: Sequence[int], pool: Pool) -> Leader:
    """The pool's own for this table of steps, or if that would take long, a stand-in for it."""
    if is_one_call(costs, pool):
        return pool.leader_of(steps)
    most = MOST_COST_OF_A_CALL * pool.threads

    def lead_in_slices(frame: int, arrays: int) -> None:
        for whole, cost in zip(steps, costs, strict=True):
            step, tasks = whole.copy(), int(whole[StepField.TASKS])
            lead = pool.leader_of(step[None])
            # Every thread gets as many tasks as the others.
            length = max(1, tasks * most // max(cost, 1) // pool.threads) * pool.threads
            for start in range(0, tasks, length):
                step[StepField.FIRST_TASK] = start
                step[StepField.TASKS] = min(length, tasks - start)
                lead(frame, arrays)

    return lead_in_slices
