"""Runs a table of steps in one native call, sharing each step's tasks between threads.

The caller's thread leads. For each step it deals every thread a consecutive range of chunks, so
that a thread meets the same rows from layer to layer. A thread that finishes its own range takes
from the others'. The leader waits only for chunks that have been taken, so a worker that is asleep,
slow or gone never holds a step up.
"""

from __future__ import annotations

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

from foveal.backends.cpu.routines import routine
from foveal.core.abi import WORD, python_function
from foveal.core.arrays import address_of, aligned_bytes
from foveal.core.dtypes import Array
from foveal.core.forks import delaying_forks
from foveal.core.machine import usable_cores

_CODE = "foveal.backends.cpu.pool_code"
LEADER = f"{_CODE}:leader"

LINE = 16
"""Words from one thread's counters to the next: two cache lines, as cores fetch them in pairs."""

Leader: TypeAlias = Callable[[int, int], None]
"""Takes the address of a frame, and the `id` of a tuple of arrays to put into it."""

NO_ARRAYS = 0
"""In place of the tuple, it says that the frame is filled. The leader then reads no object."""


class StepField(IntEnum):
    FUNCTION = 0
    ARGUMENTS = 1
    TASKS = 2
    CHUNKS_PER_THREAD = 3
    """Zero for a step too small to be worth sharing."""
    FIRST_TASK = 4


class JobField(IntEnum):
    STEPS = 0
    COUNT = 1
    POOL = 2


class Shared(IntEnum):
    """The words of a pool. Each thread's own follow, from `SEATS` on."""

    THREADS = 0
    STOPPING = 1
    LEADER_LOCK = 2
    ACQUIRE = 3
    RELEASE = 4
    IS_STARTED = 5
    STEP = LINE
    FRAME = LINE + 1
    BUSY = LINE + 2
    UNFINISHED = 2 * LINE
    """The count of the step's unfinished chunks, plus a flag while the leader sleeps on them."""
    SEATS = 3 * LINE


class Seat(IntEnum):
    UNCLAIMED = 0
    ASLEEP = 1
    LOCK = 2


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

    def job_of(self, steps: Array) -> Array:
        """What the leader is told of these rows of a table of steps, which must outlive it."""
        return np.array([address_of(steps), len(steps), self.address], np.uintp)

    def leader_of(self, steps: Array) -> Leader:
        """One native call for them."""
        return functools.partial(
            routine(LEADER, 3), self.job_of(steps).ctypes.data_as(ctypes.c_void_p)
        )

    @property
    def is_started(self) -> bool:
        return bool(self._words[Shared.IS_STARTED])

    def _reset(self) -> None:
        self._workers: list[threading.Thread] = []
        self._starting = threading.Lock()
        self._words[:] = 0
        self._words[Shared.THREADS] = self.threads
        self._words[Shared.LEADER_LOCK] = _new_held_lock()
        self._words[Shared.ACQUIRE] = python_function("PyThread_acquire_lock_timed")
        self._words[Shared.RELEASE] = python_function("PyThread_release_lock")

    def start(self) -> None:
        with delaying_forks(), self._starting:
            if self.is_started:
                return
            follow = routine(f"{_CODE}:follower", 2)
            self._seats[:, Seat.LOCK] = [_new_held_lock() for _ in range(self.threads)]
            # Set first: after an interruption, starting again would put two workers in one seat.
            self._words[Shared.IS_STARTED] = True
            # A worker without a core would only spin in the others' way. They take its share, as
            # they do if the system has no more threads to give.
            with contextlib.suppress(RuntimeError):
                for me in range(1, min(self.threads, usable_cores())):
                    seat = self.address, me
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
