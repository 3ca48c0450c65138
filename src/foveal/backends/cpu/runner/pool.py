"""Hosts the runner's pool on Python's threads, with CPython's locks for its semaphores.

The workers stay in native code, which is in `../routines/pool.py`, and never hold the interpreter.
"""

from __future__ import annotations

import array
import atexit
import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from foveal.backends.cpu.runner.abi import LINE, WORD, PoolField, WorkerSlot
from foveal.backends.llvm.routines import routine, routine_address
from foveal.core.abi import python_function
from foveal.core.arrays import address_of, aligned_bytes
from foveal.core.dtypes import Array
from foveal.core.forks import delaying_forks
from foveal.core.machine import usable_cores
from foveal.core.shape_functions import Dimensions

RUNNER = "foveal.backends.cpu.routines.runner:runner"
WORKER_LOOP = "foveal.backends.cpu.routines.pool:worker_loop"
SHIM = "foveal.backends.cpu.routines.shim:shim"

RunFunction: TypeAlias = Callable[[int, int], int]
"""A function that runs a table of steps, and returns zero unless it has refused to.

It takes the address of the runner's buffers, and the `id` of a tuple of arrays to put into them.
"""

NO_ARRAYS = 0
"""A stand-in for the tuple, when the buffers are filled in. The shim then reads no object."""

_WAIT_LOCK = 1
"""The second argument of `PyThread_acquire_lock` that makes it block."""


class JobField(IntEnum):
    """The words of the shim's job: the addresses of the runner and of two of its arguments."""

    RUNNER = 0
    STEPS = 1
    POOL = 2


_Job = ctypes.c_void_p * len(JobField)


def _new_held_lock() -> int:
    """A lock of CPython's, already held. These work on every platform, without the interpreter."""
    lock: int = ctypes.CFUNCTYPE(ctypes.c_void_p)(python_function("PyThread_allocate_lock"))()
    acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(python_function("PyThread_acquire_lock"))(lock, 0)
    return lock


class ThreadPool:
    """Up to `threads - 1` workers, which start when first needed and stay in native code."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._words = aligned_bytes((PoolField.WORKER_SLOTS + threads * LINE) * WORD).view(np.int64)
        self._slots = self._words[PoolField.WORKER_SLOTS :].reshape(threads, LINE)
        self.address: int = self._words.ctypes.data
        self._reset()
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def load_routines(self) -> None:
        """Loads now the native code that the first run would."""
        for writer in (RUNNER, SHIM, WORKER_LOOP)[: 2 + (self.threads > 1)]:
            routine_address(writer)

    def evaluate(self, table: Array, dimensions: Dimensions) -> None:
        """Has the runner work out the sizes in a table of steps."""
        dims = array.array("q", [*dimensions, 0])  # An empty one would have no address.
        routine(RUNNER, 4)(address_of(table), None, dims.buffer_info()[0], self.address)

    def job_of(self, table: Array) -> Array:
        """The shim's job for a table of steps, which must outlive it."""
        return np.array(self._job_of(table)[:], np.uintp)

    def _job_of(self, table: Array) -> ctypes.Array[ctypes.c_void_p]:
        return _Job(routine_address(RUNNER), address_of(table), self.address)

    def run_function_of(self, table: Array) -> RunFunction:
        """The function that runs the table's steps in one native call."""
        return functools.partial(routine(SHIM, 3), self._job_of(table))

    @property
    def is_started(self) -> bool:
        return bool(self._words[PoolField.HAS_WORKERS])

    def _reset(self) -> None:
        self._workers: list[threading.Thread] = []
        self._starting = threading.Lock()
        self._words[:] = 0
        self._words[PoolField.THREADS] = self.threads
        self._words[PoolField.MAIN_SEMAPHORE] = _new_held_lock()
        self._words[PoolField.WAIT] = python_function("PyThread_acquire_lock")
        self._words[PoolField.POST] = python_function("PyThread_release_lock")
        self._words[PoolField.CONTEXT] = _WAIT_LOCK

    def start(self) -> None:
        """Starts the workers, unless they have been started."""
        with delaying_forks(), self._starting:
            if self.is_started:
                return
            worker_loop = routine(WORKER_LOOP, 1)
            self._slots[:, WorkerSlot.SEMAPHORE] = [_new_held_lock() for _ in range(self.threads)]
            self._slots[:, WorkerSlot.POOL] = self.address
            # Set first: after an interruption, starting again would put two workers in one slot.
            self._words[PoolField.HAS_WORKERS] = True
            # A worker without a core would only spin in the others' way. They take its share, as
            # they do if the system has no more threads to give.
            with contextlib.suppress(RuntimeError):
                for me in range(1, min(self.threads, usable_cores())):
                    slot = [address_of(self._slots[me])]
                    worker = threading.Thread(
                        target=worker_loop, args=slot, name="foveal", daemon=True
                    )
                    self._workers.append(worker)
                    worker.start()

    def _stop(self) -> None:
        """Waits until no worker is spinning, since the interpreter is about to free its code."""
        self._words[PoolField.STOPPING] = 1
        for slot, worker in zip(self._slots[1:], self._workers, strict=False):
            while worker.is_alive() and not slot[WorkerSlot.ASLEEP]:
                worker.join(0.001)


@functools.cache
def pool_of(threads: int) -> ThreadPool:
    """The process's one pool of that size."""
    return ThreadPool(threads)
