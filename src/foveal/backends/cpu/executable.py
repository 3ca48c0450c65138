"""Lays a segment out for the CPU: its steps, its constants and its arena."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping, Sequence

from foveal.backends.cpu.codegen import THREADS, scalar_arguments
from foveal.backends.cpu.compiling import compile_kernels
from foveal.backends.cpu.gathers import WORD_BYTES
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.native import NativeFunction
from foveal.backends.cpu.pool import Pool
from foveal.backends.cpu.slices import leader_of
from foveal.backends.cpu.steps import CONSTANT, Layout, Step, Steps, aligned_copy
from foveal.backends.cpu.target import CACHE_LINE
from foveal.backends.cpu.workspaces import ABSOLUTE, ARENA, FIRST_ARRAY
from foveal.backends.lowering.axes import ceil_divide
from foveal.backends.lowering.constants import Constants
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.lowering.storage import Bound, Home, Storage, plan_storage
from foveal.backends.protocol import Peaks, Segment
from foveal.core.arrays import address_of
from foveal.core.dtypes import Array
from foveal.graph.graph import Value
from foveal.ir.expr import Expr

LEAST_COST_TO_SHARE = 8_000
"""Below this many instructions, handing work to another core takes longer than doing it."""

LEAST_COST_OF_A_CHUNK = 20_000
MOST_CHUNKS_PER_THREAD = 8


class CpuExecutable(Steps):
    def __init__(self, segment: Segment[KernelSchedule[CpuLaunch]], pool: Pool) -> None:
        self.segment, functions = segment, compile_kernels(segment)
        storage = plan_storage(segment, CACHE_LINE, {THREADS: pool.threads})
        # The largest go first, so that the room it takes to pack them is used again by the rest.
        by_size = sorted(storage.constants.items(), key=lambda item: -item[1].nbytes)
        held = {home: _CONSTANTS.of(tensor) for home, tensor in by_size}
        self._held = [held[home] for home in storage.constants]
        constants = [each.contents for each in self._held]
        layout = _lay_out(segment, storage, functions, pool.threads)
        super().__init__(layout, list(functions), constants, pool)

    def forget_segment(self) -> None:
        del self.segment
        self._layout = self._layout._replace(steps=())

    def time_kernels(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[float]:
        """A native call for each step, in order, so the caches hold what they would in a run."""
        seconds: list[float] = []

        def lead_one_by_one(frame: int, arrays: int) -> None:
            seconds.clear()  # Arrays that are refused make for a second call.
            for number, cost in enumerate(self._costs):
                lead = leader_of(self._steps[number : number + 1], [cost], self._pool)
                start = time.perf_counter()
                lead(frame, arrays)
                seconds.append(time.perf_counter() - start)

        stepping = copy.copy(self)
        stepping._lead = lead_one_by_one
        stepping(inputs, outputs)
        return [seconds.pop(0) if step.tasks else 0 for step in self._layout.steps]

    def peaks(self) -> Peaks:
        # It brings `logging`, whose hooks complain if it is first imported while a fork waits.
        from foveal.backends.cpu.peaks import measure_peaks

        launches = (launch for _, schedule in self.segment.steps for launch in schedule.launches)
        return measure_peaks(next(launches).target, self._pool.threads)


def _lay_out(
    segment: Segment[KernelSchedule[CpuLaunch]],
    storage: Storage[CpuLaunch],
    functions: Mapping[NativeFunction, int],
    threads: int,
) -> Layout:
    arrays = [*segment.inputs, *segment.outputs]
    places: dict[Home, tuple[int, int]] = {v: (n, 0) for n, v in enumerate(arrays, FIRST_ARRAY)}
    places.update((home, (ARENA, offset)) for home, offset in storage.arena.offsets.items())
    places.update((home, (CONSTANT, number)) for number, home in enumerate(storage.constants))
    gap_slots = {v: slot for slot, v in enumerate(segment.inputs, FIRST_ARRAY + len(arrays))}

    def step(bound: Bound[CpuLaunch]) -> Step:
        slots: dict[Expr | None, int] = {
            tensor.pitch: gap_slots.get(value, ABSOLUTE)
            for tensor, value in bound.group.inputs.items()
        }
        scalars = scalar_arguments(bound.launch.kernel)
        numbers = [(slots.get(scalar, ABSOLUTE), bound.extents[scalar]) for scalar in scalars]
        arguments = (*(places[home] for home in bound.homes), *numbers)
        tasks = bound.resolve(bound.launch.tasks)
        chunks = _chunks_per_thread(bound, tasks, threads)
        return Step(
            functions[bound.launch.code], arguments, tasks, chunks, bound.resolve(bound.launch.cost)
        )

    return Layout(
        steps=list(map(step, storage.launches)),
        arena_size=storage.arena.size,
        output_count=len(segment.outputs),
        allows_gaps=[_is_read_by_rows(value, segment) for value in segment.inputs],
        overwritable=[_is_read_in_step(value, storage) for value in segment.inputs],
        tiny=[places[value][0] for value in arrays if _may_be_read_beyond(value, storage)],
    )


def _may_be_read_beyond(value: Value, storage: Storage[CpuLaunch]) -> bool:
    """Whether it is smaller than a word, and some kernel could gather from it."""
    return 0 < value.type.nbytes < WORD_BYTES and any(
        home is value and tensor.rank and tensor not in bound.launch.kernel.written
        for bound in storage.launches
        for tensor, home in zip(bound.launch.arguments, bound.homes, strict=True)
    )


def _is_read_in_step(value: Value, storage: Storage[CpuLaunch]) -> bool:
    """Whether there is just one kernel, which reads each element before it writes the same one."""
    if len(storage.launches) != 1 or not (only := storage.launches[0]).launch.read_in_step:
        return False
    pairs = zip(only.launch.arguments, only.homes, strict=True)
    return all(tensor in only.launch.read_in_step for tensor, home in pairs if home is value)


def _is_read_by_rows(value: Value, segment: Segment[KernelSchedule[CpuLaunch]]) -> bool:
    """Whether every kernel that reads it takes its pitch as an argument."""
    return all(
        tensor.pitch is not None and group.shape_of(tensor) == value.shape
        for group, _ in segment.steps
        for tensor, source in group.inputs.items()
        if source is value
    )


def _is_aligned(array: Array) -> bool:
    return array.nbytes >= CACHE_LINE and not address_of(array) % CACHE_LINE


_CONSTANTS = Constants(lambda array: array if _is_aligned(array) else aligned_copy(array))


def _chunks_per_thread(bound: Bound[CpuLaunch], tasks: int, threads: int) -> int:
    launch = bound.launch
    if threads == 1 or tasks <= 1 or (cost := bound.resolve(launch.cost)) < LEAST_COST_TO_SHARE:
        return 0
    affordable = cost // (LEAST_COST_OF_A_CHUNK * threads)
    possible = ceil_divide(tasks, threads * launch.fewest_tasks_per_chunk)
    return max(1, min(affordable, possible, MOST_CHUNKS_PER_THREAD))
