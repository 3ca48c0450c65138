"""Hosts the runner's pool on Python's threads, with CPython's locks for its semaphores."""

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

from foveal.backends.cpu.runner.abi import LINE, WORD, Seat, Shared
from foveal.backends.llvm.routines import routine, routine_address
from foveal.core.abi import python_function
from foveal.core.arrays import address_of, aligned_bytes
from foveal.core.dtypes import Array
from foveal.core.forks import delaying_forks
from foveal.core.machine import usable_cores
from foveal.core.shape_functions import Dimensions

RUNNER = "foveal.backends.cpu.routines.runner:runner"
FOLLOWER = "foveal.backends.cpu.routines.pool:follower"
SHIM = "foveal.backends.cpu.routines.shim:shim"

Leader: TypeAlias = Callable[[int, int], int]
"""Takes the address of the runner's buffers, and the `id` of a tuple of arrays to put into them.

It returns zero, unless it has refused them and run nothing.
"""

NO_ARRAYS = 0
"""In place of the tuple, it says that the buffers are filled in. The shim then reads no object."""

_WAIT_LOCK = 1
"""The second argument of `PyThread_acquire_lock` that makes it block."""


class JobField(IntEnum):
    """What the shim is told."""

    RUNNER = 0
    STEPS = 1
    POOL = 2


_Job = ctypes.c_void_p * len(JobField)


def _new_held_lock() -> int:
    """CPython's own locks work on every platform, and without the interpreter."""
    lock: int = ctypes.CFUNCTYPE(ctypes.c_void_p)(python_function("PyThread_allocate_lock"))()
    acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(python_function("PyThread_acquire_lock"))(lock, 0)
    return lock


class Pool:
    """Up to `threads - 1` workers, which start when first needed and stay in native code."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._words = aligned_bytes((Shared.SEATS + threads * LINE) * WORD).view(np.int64)
        self._seats = self._words[Shared.SEATS :].reshape(threads, LINE)
        self.address: int = self._words.ctypes.data
        self._reset()
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def load_routines(self) -> None:
        """Loads now the native code that the first run would."""
        for writer in (RUNNER, SHIM, FOLLOWER)[: 2 + (self.threads > 1)]:
            routine_address(writer)

    def evaluate(self, table: Array, dimensions: Dimensions) -> None:
        """Has the runner work out the sizes in a table of steps."""
        dims = array.array("q", [*dimensions, 0])  # An empty one would have no address.
        routine(RUNNER, 4)(address_of(table), None, dims.buffer_info()[0], self.address)

    def job_of(self, table: Array) -> Array:
        """What the shim is told of a table of steps, which must outlive it."""
        return np.array([routine_address(RUNNER), address_of(table), self.address], np.uintp)

    def leader_of(self, table: Array) -> Leader:
        """One native call for its steps."""
        return functools.partial(routine(SHIM, 3), _Job.from_buffer(self.job_of(table).data))

    @property
    def is_started(self) -> bool:
        return bool(self._words[Shared.HAS_WORKERS])

    def _reset(self) -> None:
        self._workers: list[threading.Thread] = []
        self._starting = threading.Lock()
        self._words[:] = 0
        self._words[Shared.THREADS] = self.threads
        self._words[Shared.LEADER_SEMAPHORE] = _new_held_lock()
        self._words[Shared.WAIT] = python_function("PyThread_acquire_lock")
        self._words[Shared.POST] = python_function("PyThread_release_lock")
        self._words[Shared.CONTEXT] = _WAIT_LOCK

    def start(self) -> None:
        with delaying_forks(), self._starting:
            if self.is_started:
                return
            follow = routine(FOLLOWER, 1)
            self._seats[:, Seat.SEMAPHORE] = [_new_held_lock() for _ in range(self.threads)]
            self._seats[:, Seat.POOL] = self.address
            # Set first: after an interruption, starting again would put two workers in one seat.
            self._words[Shared.HAS_WORKERS] = True
            # A worker without a core would only spin in the others' way. They take its share, as
            # they do if the system has no more threads to give.
            with contextlib.suppress(RuntimeError):
                for me in range(1, min(self.threads, usable_cores())):
                    seat = [address_of(self._seats[me])]
                    worker = threading.Thread(target=follow, args=seat, name="foveal", daemon=True)
                    self._workers.append(worker)
                    worker.start()

    def _stop(self) -> None:
        """No worker may be spinning in this code or memory when the interpreter frees them."""
        self._words[Shared.STOPPING] = 1
        for seat, worker in zip(self._seats[1:], self._workers, strict=False):
            while worker.is_alive() and not seat[Seat.ASLEEP]:
                worker.join(0.001)


@functools.cache
def pool_of(threads: int) -> Pool:
    return Pool(threads)
