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
from foveal.backends.cpu.steps import CONSTANT, Layout, LinkedSteps, Step, Steps, aligned_copy
from foveal.backends.cpu.target import CACHE_LINE
from foveal.backends.cpu.workspaces import ABSOLUTE, ARENA, FIRST_ARRAY
from foveal.backends.lowering.constants import Constants
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.lowering.storage import Home, Storage, plan_storage
from foveal.backends.protocol import Peaks, Segment
from foveal.core.arrays import address_of
from foveal.core.dtypes import Array
from foveal.graph.graph import Value
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index, is_multiple
from foveal.ir.shapes.functions import shape_function


class CpuExecutable(Steps):
    def __init__(self, segment: Segment[KernelSchedule[CpuLaunch]], pool: Pool) -> None:
        self.segment, functions = segment, compile_kernels(segment)
        storage = plan_storage(segment, CACHE_LINE, {THREADS: pool.threads})
        # The largest go first, so that the room it takes to pack them is used again by the rest.
        by_size = sorted(storage.constants.items(), key=lambda item: -item[1].nbytes)
        held = {home: _CONSTANTS.of(tensor) for home, tensor in by_size}
        owners = [held[home] for home in storage.constants]
        layout, constants = _lay_out(segment, storage, functions), [c.contents for c in owners]
        linked = LinkedSteps(layout, list(functions), constants, pool, owners)
        super().__init__(linked, segment.dimensions)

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
        return [seconds.pop(0) if runs else 0 for runs in self._runs]

    def peaks(self) -> Peaks:
        # It brings `logging`, whose hooks complain if it is first imported while a fork waits.
        from foveal.backends.cpu.peaks import measure_peaks

        launches = (launch for _, schedule in self.segment.steps for launch in schedule.launches)
        return measure_peaks(next(launches).target, self._pool.threads)


def _lay_out(
    segment: Segment[KernelSchedule[CpuLaunch]],
    storage: Storage[CpuLaunch],
    functions: Mapping[NativeFunction, int],
) -> Layout:
    arrays = [*segment.inputs, *segment.outputs]
    places: dict[Home, tuple[int, Extent]] = {v: (n, 0) for n, v in enumerate(arrays, FIRST_ARRAY)}
    places.update((home, (ARENA, offset)) for home, offset in storage.arena.offsets.items())
    places.update((home, (CONSTANT, number)) for number, home in enumerate(storage.constants))
    gap_slots = {v: slot for slot, v in enumerate(segment.inputs, FIRST_ARRAY + len(arrays))}

    steps, numbers = [], list[Extent]()
    for bound in storage.launches:
        pitches: dict[Expr | None, int] = {
            tensor.pitch: gap_slots.get(value, ABSOLUTE)
            for tensor, value in bound.group.inputs.items()
        }
        scalars = scalar_arguments(bound.launch.kernel)
        arguments = [
            *(places[home] for home in bound.homes),
            *((pitches.get(scalar, ABSOLUTE), bound.formula(scalar)) for scalar in scalars),
        ]
        slots = [slot for slot, _ in arguments]
        steps.append(Step(functions[bound.launch.code], slots, bound.launch.fewest_tasks_per_chunk))
        numbers += [number for _, number in arguments]
    tasks = [bound.unless_empty(bound.launch.tasks) for bound in storage.launches]
    costs = [bound.formula(bound.launch.cost) for bound in storage.launches]
    gathered = _could_be_read_beyond(arrays, storage)
    return Layout(
        steps,
        shape_function([storage.arena.size, *tasks, *costs, *gathered.values(), *numbers]).plain,
        output_count=len(segment.outputs),
        allows_gaps=[_is_read_by_rows(value, segment) for value in segment.inputs],
        overwritable=[_is_read_in_step(value, storage) for value in segment.inputs],
        gathered=[places[value][0] for value in gathered],
    )


def _could_be_read_beyond(
    arrays: Sequence[Value], storage: Storage[CpuLaunch]
) -> dict[Home, Extent]:
    """The bytes of those that could be smaller than a word, and that a kernel could gather from."""
    outside = set(arrays)
    sizes = {
        home: bound.bytes_of(tensor)
        for bound in storage.launches
        for tensor, home in zip(bound.launch.arguments, bound.homes, strict=True)
        if home in outside and tensor.rank and tensor not in bound.launch.kernel.written
    }
    return {home: n for home, n in sizes.items() if not is_multiple(as_index(n), WORD_BYTES)}


def _is_read_in_step(value: Value, storage: Storage[CpuLaunch]) -> bool:
    """Whether there is just one kernel, which reads each element before it writes the same one."""
    if len(storage.launches) != 1 or not (only := storage.launches[0]).launch.read_in_step:
        return False
    pairs = zip(only.launch.arguments, only.homes, strict=True)
    return all(tensor in only.launch.read_in_step for tensor, home in pairs if home is value)


def _is_read_by_rows(value: Value, segment: Segment[KernelSchedule[CpuLaunch]]) -> bool:
    """Whether every kernel that reads it takes its pitch as an argument."""
    return all(
        tensor.pitch is not None and tensor not in group.views
        for group, _ in segment.steps
        for tensor, source in group.inputs.items()
        if source is value
    )


def _is_aligned(array: Array) -> bool:
    return array.nbytes >= CACHE_LINE and not address_of(array) % CACHE_LINE


_CONSTANTS = Constants(lambda array: array if _is_aligned(array) else aligned_copy(array))
