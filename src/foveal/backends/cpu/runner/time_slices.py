"""Cuts a long run into several native calls, since Python sees Ctrl-C only between them."""

from __future__ import annotations

from collections.abc import Iterator

from foveal.backends.cpu.runner.abi import Header, StepField
from foveal.backends.cpu.runner.pool import RunFunction, ThreadPool
from foveal.backends.cpu.runner.step_tables import rows_of
from foveal.core.dtypes import Array

MOST_COST_OF_A_CALL = 2**30
"""The most instructions for each thread in one native call: a fraction of a second."""


def is_one_call(table: Array, pool: ThreadPool) -> bool:
    return int(table[Header.COST]) <= MOST_COST_OF_A_CALL * pool.threads


def run_function_of(table: Array, pool: ThreadPool) -> RunFunction:
    """The function that runs the table's steps: in one native call, or in several if long."""
    if is_one_call(table, pool):
        return pool.run_function_of(table)

    def run_in_slices(buffers: int, arrays: int) -> int:
        own = table.copy()  # Other threads may be running the same steps.
        run = pool.run_function_of(own)
        return any(run(buffers, arrays) for _ in _slices(own, pool.threads))

    return run_in_slices


def _slices(table: Array, threads: int) -> Iterator[None]:
    """Narrows the table to one slice after another: some whole steps, or part of a long one."""
    rows, most = rows_of(table), MOST_COST_OF_A_CALL * threads
    costs = (rows[:, StepField.COST] * (rows[:, StepField.TASKS] > 0)).tolist()
    first, last = table[Header.FIRST_STEP : Header.END_STEP + 1].tolist()
    while first < last:
        end, cost = first + 1, costs[first]
        while end < last and cost + costs[end] <= most:
            end, cost = end + 1, cost + costs[end]
        table[Header.FIRST_STEP], table[Header.END_STEP] = first, end
        if cost <= most:
            yield
        else:
            step, tasks = rows[first], int(rows[first, StepField.TASKS])
            # Every thread gets as many tasks as the others.
            length = max(1, tasks * most // cost // threads) * threads
            for start in range(0, tasks, length):
                step[StepField.FIRST_TASK] = start
                step[StepField.TASKS] = min(length, tasks - start)
                yield
        first = end
