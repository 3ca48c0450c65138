"""A segment bound to memory: its table of steps, its constants and its arena."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foveal.backends.cpu.launch import CpuLaunch
from foveal.backends.cpu.native import compiler_for
from foveal.backends.cpu.pool import Pool, aligned_bytes
from foveal.backends.lowering.axes import ceil_divide
from foveal.backends.lowering.schedule import Home, KernelSchedule, plan_storage
from foveal.backends.protocol import Segment
from foveal.core.dtypes import Array
from foveal.ir.evaluate import evaluate
from foveal.ir.tensor import Tensor

CACHE_LINE = 64

LEAST_COST_TO_SHARE = 8_000
"""Below this many instructions, handing work to another core takes longer than doing it."""

LEAST_COST_OF_A_CHUNK = 20_000
MOST_CHUNKS_PER_THREAD = 8

_ABSOLUTE, _ARENA, _FIRST_ARRAY = range(3)
"""The slots of a frame: zero, the arena's address, then those of the inputs and outputs."""


class _Workspace:
    """The memory that one call needs to itself."""

    def __init__(self, arena_size: int, arrays: int) -> None:
        self._arena = aligned_bytes(arena_size)
        self.frame = np.zeros(_FIRST_ARRAY + arrays, np.int64)
        self.frame[_ARENA] = self._arena.ctypes.data
        self.address: int = self.frame.ctypes.data


class CpuExecutable:
    def __init__(self, segment: Segment[KernelSchedule[CpuLaunch]], pool: Pool) -> None:
        storage = plan_storage(segment, CACHE_LINE)
        self._pool, self._lead = pool, pool.lead
        self._output_types = [(value.shape, value.dtype.numpy) for value in segment.outputs]
        self._constants = [_aligned_contents(tensor) for tensor in storage.constants]

        arrays = [*segment.inputs, *segment.outputs]
        places: dict[Home, tuple[int, int]] = {
            value: (slot, 0) for slot, value in enumerate(arrays, _FIRST_ARRAY)
        }
        places.update((home, (_ARENA, offset)) for home, offset in storage.arena.offsets.items())
        for tensor, contents in zip(storage.constants, self._constants, strict=True):
            places[tensor] = (_ABSOLUTE, contents.ctypes.data)

        launches = [launch for launch, _ in storage.launches]
        self._functions = [compiler_for(each.target).load(each.source) for each in launches]
        self._arguments = [
            np.array([places[home] for home in homes], np.int64) for _, homes in storage.launches
        ]
        chunks = [_chunks_per_thread(launch, pool.threads) for launch in launches]
        steps = zip(self._functions, self._arguments, launches, chunks, strict=True)
        self._steps = np.array(
            [(code.address, args.ctypes.data, launch.tasks, n) for code, args, launch, n in steps],
            np.int64,
        )
        self._steps_address: int = self._steps.ctypes.data
        self._needs_workers = any(chunks)
        self._workspace_size = (storage.arena.size, len(arrays))
        self._idle: list[_Workspace] = []

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        if self._needs_workers and not self._pool.is_started:
            self._pool.start()
        outputs = [np.empty(shape, dtype) for shape, dtype in self._output_types]
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(*self._workspace_size)
        workspace.frame[_FIRST_ARRAY:] = [array.ctypes.data for array in (*inputs, *outputs)]
        self._lead(self._steps_address, workspace.address, len(self._steps), self._pool.address)
        self._idle.append(workspace)
        return outputs


def _aligned_contents(tensor: Tensor) -> Array:
    contents = aligned_bytes(tensor.nbytes)
    contents.view(tensor.dtype.numpy)[:] = evaluate(tensor).reshape(-1)
    return contents


def _chunks_per_thread(launch: CpuLaunch, threads: int) -> int:
    if threads == 1 or launch.tasks == 1 or launch.cost < LEAST_COST_TO_SHARE:
        return 0
    affordable = int(launch.cost / (LEAST_COST_OF_A_CHUNK * threads))
    return max(1, min(affordable, ceil_divide(launch.tasks, threads), MOST_CHUNKS_PER_THREAD))
