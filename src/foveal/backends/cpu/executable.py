"""A segment bound to memory: its table of steps, its constants and its arena."""

from __future__ import annotations

import copy
import ctypes
import itertools
import time
from collections.abc import Sequence

import numpy as np

from foveal.backends.cpu.codegen import THREADS, scalar_arguments
from foveal.backends.cpu.gathers import WORD_BYTES
from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.peaks import measure_peaks
from foveal.backends.cpu.pool import Pool
from foveal.backends.cpu.slices import leader_of
from foveal.backends.cpu.target import CACHE_LINE
from foveal.backends.cpu.workspaces import ABSOLUTE, ARENA, FIRST_ARRAY, idle_workspaces
from foveal.backends.lowering.axes import ceil_divide
from foveal.backends.lowering.constants import Constants
from foveal.backends.lowering.schedule import KernelSchedule
from foveal.backends.lowering.storage import Bound, Home, plan_storage
from foveal.backends.protocol import Peaks, Segment
from foveal.core.arrays import address_of, aligned_bytes
from foveal.core.dtypes import Array, dense
from foveal.graph.graph import Value
from foveal.ir.expr import Expr

LEAST_COST_TO_SHARE = 8_000
"""Below this many instructions, handing work to another core takes longer than doing it."""

LEAST_COST_OF_A_CHUNK = 20_000
MOST_CHUNKS_PER_THREAD = 8

MOST_ELEMENTS = 2**31 - 1
"""Vectors hold their indices in 32 bits."""


class CpuExecutable:
    def __init__(self, segment: Segment[KernelSchedule[CpuLaunch]], pool: Pool) -> None:
        storage = plan_storage(segment, CACHE_LINE, {THREADS: pool.threads})
        self.segment, self._pool = segment, pool
        # The largest go first, so that the room it takes to pack them is used again by the rest.
        constants = sorted(storage.constants.items(), key=lambda item: -item[1].nbytes)
        self._constants = {home: _CONSTANTS.of(tensor) for home, tensor in constants}

        arrays = [*segment.inputs, *segment.outputs]
        self._first_gap = FIRST_ARRAY + len(arrays)
        places: dict[Home, tuple[int, int]] = {v: (n, 0) for n, v in enumerate(arrays, FIRST_ARRAY)}
        places.update((home, (ARENA, offset)) for home, offset in storage.arena.offsets.items())
        places.update(
            (home, (ABSOLUTE, address_of(c.contents))) for home, c in self._constants.items()
        )
        gap_slots = {value: slot for slot, value in enumerate(segment.inputs, self._first_gap)}
        self._tiny = {
            places[v][0] for v in segment.inputs if v.rank and 0 < v.type.nbytes < WORD_BYTES
        }
        """A gather reads a whole word, so an array this small is copied to where there is room."""
        self._allows_gaps = [_is_read_by_rows(value, segment) for value in segment.inputs]

        def arguments(bound: Bound[CpuLaunch]) -> Array:
            slots: dict[Expr | None, int] = {
                tensor.pitch: gap_slots.get(value, ABSOLUTE)
                for tensor, value in bound.group.inputs.items()
            }
            scalars = scalar_arguments(bound.launch.kernel)
            numbers = [(slots.get(scalar, ABSOLUTE), bound.extents[scalar]) for scalar in scalars]
            return np.array([*(places[home] for home in bound.homes), *numbers], np.int64)

        self._code = [bound.launch.code for bound in storage.launches]
        self._arguments = [arguments(bound) for bound in storage.launches]
        counts = [bound.resolve(bound.launch.tasks) for bound in storage.launches]
        steps = [
            (code.address, address_of(table), tasks, _chunks_per_thread(bound, tasks, pool), 0)
            for code, table, bound, tasks in zip(
                self._code, self._arguments, storage.launches, counts, strict=True
            )
            if tasks
        ]
        self._has_work = list(map(bool, counts))
        self._steps = np.array(steps, np.int64)
        self._steps_address, self._step_count = self._steps.ctypes.data, len(steps)
        self._needs_workers = any(chunks for *_, chunks, _ in steps)
        costs = [bound.resolve(bound.launch.cost) for bound in storage.launches]
        self._lead = leader_of(self._steps, list(itertools.compress(costs, counts)), pool)
        self._idle = idle_workspaces(storage.arena.size, len(segment.inputs), len(segment.outputs))
        self._inputs, self._only = (
            segment.inputs,
            storage.launches[0] if len(self._code) == 1 else None,
        )

    def may_overwrite(self, number: int) -> bool:
        if self._only is None or not self._only.launch.read_in_step:
            return False
        launch, wanted = self._only.launch, self._inputs[number]
        pairs = zip(launch.kernel.tensors, self._only.homes, strict=True)
        return all(tensor in launch.read_in_step for tensor, home in pairs if home is wanted)

    def __call__(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        if self._needs_workers and not self._pool.is_started:
            self._pool.start()
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._idle.another()
        frame, slot, held = workspace.frame, FIRST_ARRAY, []
        for array in inputs:
            flags = array.flags
            if (
                not (flags.c_contiguous and flags.aligned and array.dtype.isnative)
                or slot in self._tiny
            ):
                array = self._readable(array, slot, frame)
                held.append(array)
            frame[slot] = address_of(array)
            slot += 1
        for array in outputs:
            frame[slot] = address_of(array)
            slot += 1
        self._lead(self._steps_address, workspace.address, self._step_count, self._pool.address)
        if held:
            frame[self._first_gap :] = [0] * len(inputs)
        self._idle.append(workspace)

    def time_kernels(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[float]:
        """A native call for each step, in order, so the caches hold what they would in a run."""
        seconds: list[float] = []

        def lead_one_by_one(steps: int, frame: int, count: int, pool: int) -> None:
            lead, clock, stride = self._lead, time.perf_counter, self._steps.strides[0]
            for number in range(count):
                start = clock()
                lead(steps + number * stride, frame, 1, pool)
                seconds.append(clock() - start)

        stepping = copy.copy(self)
        stepping._lead = lead_one_by_one
        stepping(inputs, outputs)
        return [seconds.pop(0) if has_work else 0 for has_work in self._has_work]

    def peaks(self) -> Peaks:
        launches = (launch for _, schedule in self.segment.steps for launch in schedule.launches)
        return measure_peaks(next(launches).target, self._pool.threads)

    def _readable(self, array: Array, slot: int, frame: ctypes.Array[ctypes.c_int64]) -> Array:
        """The array itself if the kernels can step over the gaps between its rows; else a copy."""
        number = slot - FIRST_ARRAY
        if slot in self._tiny:
            return _aligned(dense(array))
        gap = _gap_between_rows(array) if self._allows_gaps[number] else None
        frame[self._first_gap + number] = gap or 0
        return dense(array) if gap is None else array


def _is_read_by_rows(value: Value, segment: Segment[KernelSchedule[CpuLaunch]]) -> bool:
    """Whether every kernel that reads it takes its pitch as an argument."""
    return all(
        tensor.pitch is not None and group.shape_of(tensor) == value.shape
        for group, _ in segment.steps
        for tensor, source in group.inputs.items()
        if source is value
    )


def _gap_between_rows(image: Array) -> int | None:
    """How many elements to skip after each row, if that is all that keeps it from being dense."""
    row = image[0] if image.ndim > 1 and image.size else None
    if row is None or dense(row) is not row or image.strides[0] % image.itemsize:
        return None
    pitch = image.strides[0] // image.itemsize
    return pitch - row.size if row.size <= pitch <= MOST_ELEMENTS // len(image) else None


def _is_aligned(array: Array) -> bool:
    return array.nbytes >= CACHE_LINE and not address_of(array) % CACHE_LINE


def _aligned(array: Array) -> Array:
    contents = aligned_bytes(array.nbytes)
    contents.view(array.dtype)[:] = array.reshape(-1)
    return contents


_CONSTANTS = Constants(lambda array: array if _is_aligned(array) else _aligned(array))


def _chunks_per_thread(bound: Bound[CpuLaunch], tasks: int, pool: Pool) -> int:
    launch, threads = bound.launch, pool.threads
    if threads == 1 or tasks == 1 or (cost := bound.resolve(launch.cost)) < LEAST_COST_TO_SHARE:
        return 0
    affordable = cost // (LEAST_COST_OF_A_CHUNK * threads)
    possible = ceil_divide(tasks, threads * launch.fewest_tasks_per_chunk)
    return max(1, min(affordable, possible, MOST_CHUNKS_PER_THREAD))
