"""Runs a table of steps. It needs nothing of the compiler, so it can come from the cache."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.binaries import Binary
from foveal.backends.cpu.native import NativeFunction, compiler_for
from foveal.backends.cpu.pool import LEADER, NO_ARRAYS, Pool, Shared, pool_of
from foveal.backends.cpu.routines import routine_address
from foveal.backends.cpu.slices import is_one_call, leader_of
from foveal.backends.cpu.target import host_target
from foveal.backends.cpu.workspaces import (
    ABSOLUTE,
    FIRST_ARRAY,
    IS_REFUSED,
    Idle,
    Workspace,
    idle_workspaces,
)
from foveal.backends.protocol import Snapshot
from foveal.core.abi import WORD, layouts_match
from foveal.core.arrays import address_of, aligned_bytes
from foveal.core.dtypes import Array, dense, is_dense
from foveal.core.limits import MOST_ELEMENTS

CONSTANT = -1
"""In place of a frame's slot, it makes the argument the address of the constant of that number."""


class Step(NamedTuple):
    function: int
    arguments: Sequence[tuple[int, int]]
    """Each is a slot of the frame, and what to add to it."""
    tasks: int
    chunks_per_thread: int
    cost: int


class Layout(NamedTuple):
    """A segment in plain numbers, none of which is an address."""

    steps: Sequence[Step]
    arena_size: int
    output_count: int
    allows_gaps: Sequence[bool]
    """For each input, whether its rows may lie apart."""
    overwritable: Sequence[bool]
    """For each input, whether the only output may be the very same array."""
    tiny: Sequence[int]
    """A gather reads a whole word, so the arrays in these slots have stand-ins with room."""


class NativeCall(NamedTuple):
    """All that native code needs to run a table of steps on dense arrays."""

    leader: int
    job: Array
    readiness: int
    """The address of a word that is zero while the workers have yet to be started."""
    idle: Idle
    overwritable: Sequence[bool]
    owner: Steps


class Steps:
    def __init__(
        self,
        layout: Layout,
        functions: Sequence[NativeFunction],
        constants: Sequence[Array],
        pool: Pool,
    ) -> None:
        self._layout, self._functions, self._constants = layout, functions, constants
        self._pool = pool
        self._arguments = [self._table_of(step.arguments) for step in layout.steps]
        rows = [
            (functions[step.function].address, address_of(table), *step[2:4], 0)
            for step, table in zip(layout.steps, self._arguments, strict=True)
            if step.tasks
        ]
        self._steps = np.array(rows, np.int64)
        self._needs_workers = any(step.chunks_per_thread for step in layout.steps)
        self._costs = [step.cost for step in layout.steps if step.tasks]
        self._lead = leader_of(self._steps, self._costs, pool)
        self._tiny, input_count = set(layout.tiny), len(layout.allows_gaps)
        self._leader_reads_arrays = layouts_match() and not self._tiny
        self._first_gap = FIRST_ARRAY + input_count + layout.output_count
        self._idle = idle_workspaces(layout.arena_size, input_count, layout.output_count)

    def _table_of(self, arguments: Sequence[tuple[int, int]]) -> Array:
        pairs = [
            (ABSOLUTE, address_of(self._constants[number])) if slot == CONSTANT else (slot, number)
            for slot, number in arguments
        ]
        return np.array(pairs, np.int64)

    def may_overwrite(self, number: int) -> bool:
        return self._layout.overwritable[number]

    def native_call(self) -> NativeCall | None:
        pool = self._pool
        if not self._leader_reads_arrays or not is_one_call(self._costs, pool):
            return None
        job, word = (
            pool.job_of(self._steps),
            Shared.IS_STARTED if self._needs_workers else Shared.THREADS,
        )
        readiness, overwritable = pool.address + word * WORD, self._layout.overwritable
        return NativeCall(routine_address(LEADER), job, readiness, self._idle, overwritable, self)

    def snapshot(self) -> Snapshot:
        return Snapshot(self._layout, self._functions, self._constants)

    def __call__(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        if self._needs_workers and not self._pool.is_started:
            self._pool.start()
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._idle.another()
        if self._leader_reads_arrays:
            arrays = (*inputs, *outputs)
            self._lead(workspace.address, id(arrays))
        if not self._leader_reads_arrays or workspace.frame[IS_REFUSED]:
            self._run_with_stand_ins(inputs, outputs, workspace)
        self._idle.append(workspace)

    def _run_with_stand_ins(
        self, inputs: Sequence[Array], outputs: Sequence[Array], workspace: Workspace
    ) -> None:
        """Fills the frame itself, and so gives the leader no arrays."""
        frame = workspace.frame
        read = [self._readable(x, slot, frame) for slot, x in enumerate(inputs, FIRST_ARRAY)]
        rooms = [
            aligned_bytes(array.nbytes) if slot in self._tiny else array
            for slot, array in enumerate(outputs, FIRST_ARRAY + len(inputs))
        ]
        frame[FIRST_ARRAY : self._first_gap] = [address_of(each) for each in (*read, *rooms)]
        self._lead(workspace.address, NO_ARRAYS)
        for array, room in zip(outputs, rooms, strict=True):
            if room is not array:
                array[...] = room.view(array.dtype).reshape(array.shape)
        frame[self._first_gap :] = [0] * len(inputs)

    def _readable(self, array: Array, slot: int, frame: ctypes.Array[ctypes.c_int64]) -> Array:
        """The array itself if the kernels can step over the gaps between its rows; else a copy."""
        number = slot - FIRST_ARRAY
        if slot in self._tiny:
            return aligned_copy(dense(array))
        gap = _gap_between_rows(array) if self._layout.allows_gaps[number] else None
        frame[self._first_gap + number] = gap or 0
        return dense(array) if gap is None else array


def _gap_between_rows(image: Array) -> int | None:
    """How many elements to skip after each row, if that is all that keeps it from being dense."""
    row = image[0] if image.ndim > 1 and image.size else None
    if row is None or not is_dense(row) or image.strides[0] % image.itemsize:
        return None
    pitch = image.strides[0] // image.itemsize
    return pitch - row.size if row.size <= pitch <= MOST_ELEMENTS // len(image) else None


def aligned_copy(array: Array) -> Array:
    contents = aligned_bytes(array.nbytes)
    contents.view(array.dtype)[:] = array.reshape(-1)
    return contents


class CpuLoader:
    def __init__(self, instruction_set: str, threads: int) -> None:
        self._compiler, self._threads = compiler_for(host_target(instruction_set)), threads
        self.identity = self._compiler.identity

    def choices(self) -> object:
        return None

    def load(self, binary: Binary) -> NativeFunction:
        return self._compiler.link(binary)

    def restore(self, layout: Any, loaded: Sequence[Any], constants: Sequence[Array]) -> Steps:
        steps, *rest = layout
        whole = Layout([Step(*step) for step in steps], *rest)
        return Steps(whole, loaded, constants, pool_of(self._threads))
