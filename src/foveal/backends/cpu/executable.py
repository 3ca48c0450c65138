"""A segment that this process has compiled and loaded, and so can also profile."""

from __future__ import annotations

import copy
import time
from collections.abc import Sequence
from functools import partial

from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.runner.abi import Header, StepField
from foveal.backends.cpu.runner.pool import ThreadPool
from foveal.backends.cpu.runner.step_tables import rows_of
from foveal.backends.cpu.runner.steps import LinkedSteps, Steps
from foveal.backends.cpu.runner.time_slices import run_function_of
from foveal.backends.cpu.segments import lower
from foveal.backends.cpu.target import Target
from foveal.backends.llvm.compiler import compiler_for
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.protocol import Peaks, Segment
from foveal.core.dtypes import Array
from foveal.core.interrupts import alongside, map_off_main_thread


class CpuExecutable(Steps):
    """The steps of a freshly compiled segment. One from the cache is a plain `Steps`."""

    def __init__(
        self, segment: Segment[KernelSchedule[CpuLaunch]], target: Target, pool: ThreadPool
    ) -> None:
        self.segment, self._target = segment, target
        layout, objects, held = alongside(
            pool.load_routines, partial(lower, segment, target, pool.threads)
        )
        functions = map_off_main_thread(compiler_for(target.machine).link, objects)
        linked = LinkedSteps(layout, functions, [each.contents for each in held], pool, held)
        super().__init__(linked, segment.dimensions)

    def time_kernels(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[float]:
        """The seconds of each step. They run in order, so caches hold what they would in a run."""
        table, rows = self._table.copy(), rows_of(self._table)
        seconds = [0.0] * len(rows)

        def run_one_by_one(buffers: int, arrays: int) -> int:
            for number in (rows[:, StepField.TASKS] > 0).nonzero()[0].tolist():
                table[Header.FIRST_STEP], table[Header.END_STEP] = number, number + 1
                table[Header.COST] = rows[number, StepField.COST]
                run = run_function_of(table, self._pool)
                start = time.perf_counter()
                if refused := run(buffers, arrays):
                    return refused
                seconds[number] = time.perf_counter() - start
            return 0

        stepping = copy.copy(self)
        stepping._run = run_one_by_one
        stepping(inputs, outputs)
        return seconds

    def peaks(self) -> Peaks:
        # It brings `logging`, whose hooks complain if it is first imported while a fork waits.
        from foveal.backends.cpu.peaks import measure_peaks

        return measure_peaks(self._target, self._pool.threads)
