"""Cuts a long run into several native calls, since Python sees Ctrl-C only between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from foveal.backends.cpu.pool import Pool, StepField
from foveal.core.arrays import address_of
from foveal.core.dtypes import Array

MOST_COST_OF_A_CALL = 2**30
"""Instructions for each thread: a fraction of a second."""


def leader_of(steps: Array, costs: Sequence[int], pool: Pool) -> Callable[..., None]:
    """`pool.lead` for this table of steps, or if that would take long, a stand-in for it."""
    lead, most = pool.lead, MOST_COST_OF_A_CALL * pool.threads
    if sum(costs) <= most:
        return lead

    def lead_in_slices(address: int, frame: int, count: int, pool_address: int) -> None:
        first = (address - address_of(steps)) // steps.strides[0]
        for number in range(first, first + count):
            step, tasks = steps[number].copy(), int(steps[number, StepField.TASKS])
            # Every thread gets as many tasks as the others.
            length = max(1, tasks * most // max(costs[number], 1) // pool.threads) * pool.threads
            for start in range(0, tasks, length):
                step[StepField.FIRST_TASK] = start
                step[StepField.TASKS] = min(length, tasks - start)
                lead(address_of(step), frame, 1, pool_address)

    return lead_in_slices
