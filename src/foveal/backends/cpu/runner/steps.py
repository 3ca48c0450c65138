"""Runs a table of steps on NumPy arrays, and restores one from the cache."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

from foveal.backends.binaries import Binary
from foveal.backends.cpu.runner.abi import FIRST_ARRAY, WORD, Header, PoolField
from foveal.backends.cpu.runner.native_call import NativeCall
from foveal.backends.cpu.runner.pool import NO_ARRAYS, SHIM, ThreadPool, pool_of
from foveal.backends.cpu.runner.step_tables import StepTable
from foveal.backends.cpu.runner.time_slices import is_one_call, run_function_of
from foveal.backends.cpu.runner.workspaces import IdleWorkspaces, Workspace, idle_workspaces
from foveal.backends.cpu.target import GATHERED_BYTES, host_target
from foveal.backends.llvm.compiler import NativeFunction, compiler_for
from foveal.backends.llvm.routines import routine_address
from foveal.backends.protocol import Snapshot
from foveal.core.abi import layouts_match
from foveal.core.arrays import address_of, aligned_bytes
from foveal.core.dtypes import Array, dense, is_dense
from foveal.core.errors import DeviceError
from foveal.core.limits import MOST_ELEMENTS
from foveal.core.shape_functions import Dimensions


class SegmentLayout(NamedTuple):
    """A segment in plain numbers, none of which is an address."""

    table: StepTable
    """The steps. The table's extra results are the bytes of each `gathered` array."""
    output_count: int
    allows_gaps: Sequence[bool]
    """For each input, whether its rows may lie apart."""
    aliases: Sequence[Sequence[int]]
    """Each input and output, by number, that may be the very same array."""
    gathered: Sequence[int]
    """The slots of the arrays that could be tiny, and that a kernel could gather from."""
    thread_counts: Sequence[int]
    """The fewest and the most threads for which the same kernels would be chosen."""


class LinkedSteps:
    """A layout, with the addresses of its kernels and constants. All its shapes share one."""

    def __init__(
        self,
        layout: SegmentLayout,
        functions: Sequence[NativeFunction],
        constants: Sequence[Array],
        pool: ThreadPool,
        owners: object = None,
    ) -> None:
        """`owners` are kept alive with it."""
        self.layout, self.pool, self._owners = layout, pool, owners
        self.snapshot = Snapshot(layout, functions, constants)
        addresses = [function.address for function in functions]
        self._words = layout.table.linked(addresses, list(map(address_of, constants)))
        self._idle: IdleWorkspaces | None = None

    def table_for(self, dimensions: Dimensions) -> Array:
        """A copy of the table, with its sizes worked out for these dimensions."""
        self.pool.evaluate(table := self._words.copy(), dimensions)
        return table

    def workspaces(self, arena_size: int) -> IdleWorkspaces:
        """The segment's idle workspaces. Its first shape's serve the others, and grow for them."""
        if self._idle is None:
            inputs, outputs = len(self.layout.allows_gaps), self.layout.output_count
            self._idle = idle_workspaces(arena_size, inputs, outputs)
        return self._idle


class Steps:
    """A segment at one call's dimensions."""

    def __init__(self, linked: LinkedSteps, dimensions: Dimensions) -> None:
        self._linked, self._layout, self._pool = linked, linked.layout, linked.pool
        self._table = table = linked.table_for(dimensions)
        self._needs_workers = bool(table[Header.SHARED_STEPS])
        self._run = run_function_of(table, self._pool)
        sizes = zip(self._layout.gathered, table[self._layout.table.first_extra :], strict=False)
        self._tiny = {slot for slot, size in sizes if 0 < size < GATHERED_BYTES}
        self._shim_reads_arrays = layouts_match() and not self._tiny
        self._first_gap = FIRST_ARRAY + len(self._layout.allows_gaps) + self._layout.output_count
        self._arena_size = int(table[Header.ARENA_BYTES])
        self._idle = linked.workspaces(self._arena_size)
        self._claim = self._idle.claim(self._arena_size)

    def at(self, dimensions: Dimensions) -> Steps:
        return Steps(self._linked, dimensions)

    def aliases(self) -> Sequence[Sequence[int]]:
        return self._layout.aliases

    def native_call(self) -> NativeCall | None:
        pool = self._pool
        if not self._shim_reads_arrays or not is_one_call(self._table, pool):
            return None
        job = pool.job_of(self._table)
        word = PoolField.HAS_WORKERS if self._needs_workers else PoolField.THREADS
        readiness, donors = pool.address + word * WORD, [n for n, o in self.aliases() if not o]
        overwritable = [number in donors for number in range(len(self._layout.allows_gaps))]
        shim, cost = routine_address(SHIM), int(self._table[Header.COST])
        return NativeCall(shim, job, readiness, self._idle, overwritable, cost, self)

    def snapshot(self) -> Snapshot:
        return self._linked.snapshot

    def __call__(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        if self._needs_workers and not self._pool.is_started:
            self._pool.start()
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._claim.new_workspace()
        if workspace.size < self._arena_size:
            workspace = self._claim.new_workspace()
        arrays = (*inputs, *outputs)
        if not self._shim_reads_arrays or self._run(workspace.address, id(arrays)):
            self._run_with_stand_ins(inputs, outputs, workspace)
        self._idle.append(workspace)

    def _run_with_stand_ins(
        self, inputs: Sequence[Array], outputs: Sequence[Array], workspace: Workspace
    ) -> None:
        """Runs with the buffers filled in by Python, and a copy of any unsuitable array."""
        buffers = workspace.buffers
        read = [self._readable(x, slot, buffers) for slot, x in enumerate(inputs, FIRST_ARRAY)]
        rooms = [
            aligned_bytes(array.nbytes) if slot in self._tiny else array
            for slot, array in enumerate(outputs, FIRST_ARRAY + len(inputs))
        ]
        buffers[FIRST_ARRAY : self._first_gap] = [address_of(each) for each in (*read, *rooms)]
        self._run(workspace.address, NO_ARRAYS)
        for array, room in zip(outputs, rooms, strict=True):
            if room is not array:
                array[...] = room.view(array.dtype).reshape(array.shape)
        buffers[self._first_gap :] = [0] * len(inputs)

    def _readable(self, array: Array, slot: int, buffers: ctypes.Array[ctypes.c_int64]) -> Array:
        """The array itself if the kernels can step over the gaps between its rows; else a copy."""
        number = slot - FIRST_ARRAY
        if slot in self._tiny:
            return aligned_copy(dense(array))
        gap = _gap_between_rows(array) if self._layout.allows_gaps[number] else None
        buffers[self._first_gap + number] = gap or 0
        return dense(array) if gap is None else array


def _gap_between_rows(image: Array) -> int | None:
    """How many elements to skip after each row, if that is all that keeps it from being dense."""
    row = image[0] if image.ndim > 1 and image.size else None
    if row is None or not is_dense(row) or image.strides[0] % image.itemsize:
        return None
    pitch = image.strides[0] // image.itemsize
    return pitch - row.size if row.size <= pitch <= MOST_ELEMENTS // len(image) else None


def aligned_copy(array: Array) -> Array:
    """The array's bytes, starting on a cache line."""
    contents = aligned_bytes(array.nbytes)
    contents.view(array.dtype)[:] = array.reshape(-1)
    return contents


class CpuLoader:
    """The part of the back end that restores segments from the cache, without the compiler."""

    def __init__(self, instruction_set: str, threads: int) -> None:
        target = host_target(instruction_set)
        self._compiler, self._threads = compiler_for(target.machine), threads
        self.identity, self.device = self._compiler.identity, target.device_name(threads)

    def choices(self) -> object:
        return None

    def load(self, binary: Binary) -> NativeFunction:
        return self._compiler.link(binary)

    def restore(
        self, layout: Any, loaded: Sequence[Any], constants: Sequence[Array], dimensions: Dimensions
    ) -> Steps:
        table, *rest = layout
        whole = SegmentLayout(StepTable(*table), *rest)
        fewest, most = whole.thread_counts
        if not fewest <= self._threads <= most:
            raise DeviceError(f"these kernels are meant for {fewest} to {most} threads")
        return Steps(LinkedSteps(whole, loaded, constants, pool_of(self._threads)), dimensions)
