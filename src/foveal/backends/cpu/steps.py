"""Runs a table of steps. It needs nothing of the compiler, so it can come from the cache."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.binaries import Binary
from foveal.backends.cpu.native import NativeFunction, compiler_for
from foveal.backends.cpu.pool import LEADER, NO_ARRAYS, Pool, Shared, StepField, pool_of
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
from foveal.core.shape_functions import Dimensions, ShapeFunction

CONSTANT = -1
"""In place of a frame's slot, it makes the argument the address of the constant of that number."""


LEAST_COST_TO_SHARE = 8_000
"""Below this many instructions, handing work to another core takes longer than doing it."""

LEAST_COST_OF_A_CHUNK = 20_000
MOST_CHUNKS_PER_THREAD = 8

_LEAST_GATHERED_BYTES = 4
"""A gather reads a whole word, so a smaller array has a stand-in with room."""


class Step(NamedTuple):
    function: int
    slots: Sequence[int]
    """For each argument, the slot of the frame that its number is added to."""
    fewest_tasks_per_chunk: int


class Layout(NamedTuple):
    """A segment in plain numbers, none of which is an address."""

    steps: Sequence[Step]
    numbers: Sequence[Any]
    """The fields of a `ShapeFunction`. It gives the size of the arena, each step's tasks, each
    step's cost, the bytes of each `gathered` array, and the number of each argument."""
    output_count: int
    allows_gaps: Sequence[bool]
    """For each input, whether its rows may lie apart."""
    overwritable: Sequence[bool]
    """For each input, whether the only output may be the very same array."""
    gathered: Sequence[int]
    """The slots of the arrays that could be tiny, and that a kernel could gather from."""


class LinkedSteps:
    """A layout, with the addresses of its kernels and constants. All its shapes share one."""

    def __init__(
        self,
        layout: Layout,
        functions: Sequence[NativeFunction],
        constants: Sequence[Array],
        pool: Pool,
        owners: object = None,
    ) -> None:
        """`owners` are kept alive with it."""
        self.layout, self.pool, self._owners = layout, pool, owners
        self.snapshot = Snapshot(layout, functions, constants)
        self._numbers = ShapeFunction(*layout.numbers)
        self._functions = np.array([functions[s.function].address for s in layout.steps], np.int64)
        self._fewest_tasks = np.array([s.fewest_tasks_per_chunk for s in layout.steps], np.int64)
        self._starts = np.cumsum([0, *(len(step.slots) for step in layout.steps)])[:-1] * 2 * WORD
        slots = np.array([slot for step in layout.steps for slot in step.slots], np.int64)
        self._is_constant = np.flatnonzero(slots == CONSTANT)
        self._slots = np.where(slots == CONSTANT, ABSOLUTE, slots)
        self._constants = np.array(list(map(address_of, constants)), np.int64)

    def tables(self, dimensions: Dimensions) -> _Tables:
        count, gathered = len(self._functions), self.layout.gathered
        numbers = np.array(self._numbers(dimensions), np.int64)
        tasks, costs = numbers[1 : 1 + 2 * count].reshape(2, count)
        sizes, given = np.split(numbers[1 + 2 * count :], [len(gathered)])
        given[self._is_constant] = self._constants[given[self._is_constant]]
        arguments = np.column_stack([self._slots, given])
        steps = np.zeros((count, len(StepField)), np.int64)
        steps[:, StepField.FUNCTION], steps[:, StepField.TASKS] = self._functions, tasks
        steps[:, StepField.ARGUMENTS] = self._starts + address_of(arguments)
        steps[:, StepField.CHUNKS_PER_THREAD] = self._chunks_per_thread(tasks, costs)
        tiny = {
            slot for slot, n in zip(gathered, sizes, strict=True) if 0 < n < _LEAST_GATHERED_BYTES
        }
        runs = tasks > 0
        return _Tables(steps[runs], arguments, costs[runs].tolist(), runs, int(numbers[0]), tiny)

    def _chunks_per_thread(self, tasks: Array, costs: Array) -> Any:
        threads = self.pool.threads
        affordable = costs // (LEAST_COST_OF_A_CHUNK * threads)
        possible = -(-tasks // (threads * self._fewest_tasks))
        chunks = np.maximum(np.minimum(np.minimum(affordable, possible), MOST_CHUNKS_PER_THREAD), 1)
        return chunks * ((tasks > 1) & (costs >= LEAST_COST_TO_SHARE) & (threads > 1))


class _Tables(NamedTuple):
    """What the leader reads for one call's dimensions. Steps without tasks are left out."""

    steps: Array
    arguments: Array
    costs: list[int]
    runs: Array
    """Whether each of the layout's steps is among them."""
    arena_size: int
    tiny: set[int]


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
    """A segment at one call's dimensions."""

    def __init__(self, linked: LinkedSteps, dimensions: Dimensions) -> None:
        self._linked, self._layout, self._pool = linked, linked.layout, linked.pool
        tables = linked.tables(dimensions)
        self._steps, self._arguments, self._costs, self._runs, arena_size, self._tiny = tables
        self._needs_workers = bool(self._steps[:, StepField.CHUNKS_PER_THREAD].any())
        self._lead = leader_of(self._steps, self._costs, self._pool)
        inputs, outputs = len(self._layout.allows_gaps), self._layout.output_count
        self._leader_reads_arrays = layouts_match() and not self._tiny
        self._first_gap = FIRST_ARRAY + inputs + outputs
        self._idle = idle_workspaces(arena_size, inputs, outputs)

    def at(self, dimensions: Dimensions) -> Steps:
        return Steps(self._linked, dimensions)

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
        return self._linked.snapshot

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

    def restore(
        self, layout: Any, loaded: Sequence[Any], constants: Sequence[Array], dimensions: Dimensions
    ) -> Steps:
        steps, *rest = layout
        whole = Layout([Step(*step) for step in steps], *rest)
        return Steps(LinkedSteps(whole, loaded, constants, pool_of(self._threads)), dimensions)
