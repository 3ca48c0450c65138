"""Runs a table of steps in one native call, sharing each step's tasks between threads.

The caller's thread leads. For each step it deals every thread a consecutive range of chunks, so
that a thread meets the same rows from layer to layer. A thread that finishes its own range takes
from the others'. The leader waits only for chunks that have been taken, so a worker that is asleep,
slow or gone never holds a step up.
"""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Sequence
from enum import IntEnum

import numpy as np

from foveal.backends.cpu import codegen
from foveal.backends.cpu.native import NativeFunction, compiler_for
from foveal.backends.cpu.target import host_target
from foveal.core.arrays import aligned_bytes
from foveal.ir.arithmetic import equal, not_equal
from foveal.ir.builder import Builder
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.index import as_index

WORD = 8
LINE = 16
"""Words from one thread's counters to the next: two cache lines, as cores fetch them in pairs."""

SPINS_BEFORE_SLEEP = 20_000
"""About half a millisecond: long enough to bridge the Python between two calls in a loop."""

SPINS_BEFORE_NAP = 5_000
NAP_MICROSECONDS = 50


class StepField(IntEnum):
    FUNCTION = 0
    ARGUMENTS = 1
    TASKS = 2
    CHUNKS_PER_THREAD = 3
    """Zero for a step too small to be worth sharing."""
    FIRST_TASK = 4


class _Shared(IntEnum):
    """The words of a pool. Each thread's own follow, from `SEATS` on."""

    THREADS = 0
    STOPPING = 1
    NAP_LOCK = 2
    ACQUIRE = 3
    RELEASE = 4
    STEP = LINE
    FRAME = LINE + 1
    BUSY = LINE + 2
    UNFINISHED = 2 * LINE
    SEATS = 3 * LINE


class _Seat(IntEnum):
    UNCLAIMED = 0
    ASLEEP = 1
    LOCK = 2


class _Routine(Builder):
    """Writes the pool's native code, in which every address is an index."""

    def __init__(self, pool: Expr) -> None:
        super().__init__()
        self.pool = pool
        self.threads = self.read(pool, _Shared.THREADS)

    def read(self, base: Expr, word: Extent) -> Expr:
        return self.query(Var("word", bounds=(-(2**47), 2**47)), "atomic_load", base + word * WORD)

    def write(self, base: Expr, word: Extent, value: Extent) -> None:
        self.call("atomic_store", base + word * WORD, value)

    def update(self, effect: str, base: Expr, word: Extent, value: Extent) -> Expr:
        """Returns what the word held before."""
        return self.query(Var("old"), f"atomic_{effect}", base + word * WORD, value)

    def seat(self, thread: Expr) -> Expr:
        return self.pool + (thread * LINE + _Shared.SEATS) * WORD

    def run_tasks(self, step: Expr, frame: Expr, first: Extent, end: Extent, me: Extent) -> None:
        fields = (StepField.FUNCTION, StepField.ARGUMENTS, StepField.FIRST_TASK)
        function, arguments, start = (self.read(step, field) for field in fields)
        self.call("invoke", function, arguments, frame, start + first, start + end, me)

    def work(self, me: Expr) -> None:
        """Runs chunks until none is left unclaimed, starting with this thread's own."""
        with self.loop(0, self.threads) as distance:
            owner = self.let((me + distance) % self.threads)
            seat = self.seat(owner)
            left = self.variable(self.read(seat, _Seat.UNCLAIMED))
            with self.while_(left > 0):
                self.assign(left, self.update("add", seat, _Seat.UNCLAIMED, -1))
                with self.if_(left > 0):
                    # Only a claim keeps the step from ending, so only now is it safe to look at.
                    step, frame = (
                        self.read(self.pool, _Shared.STEP),
                        self.read(self.pool, _Shared.FRAME),
                    )
                    tasks, share = (
                        self.read(step, StepField.TASKS),
                        self.read(step, StepField.CHUNKS_PER_THREAD),
                    )
                    chunk, chunks = (owner + 1) * share - left, share * self.threads
                    first, end = (self.let(tasks * (chunk + n) // chunks) for n in (0, 1))
                    with self.if_(first < end):
                        self.run_tasks(step, frame, first, end, me)
                    self.update("add", self.pool, _Shared.UNFINISHED, -1)
                    self.assign(left, left - 1)

    def wake(self, seat: Expr) -> None:
        with self.if_(not_equal(self.read(seat, _Seat.ASLEEP), 0)):
            self.write(seat, _Seat.ASLEEP, 0)
            self.call("invoke", self.read(self.pool, _Shared.RELEASE), self.read(seat, _Seat.LOCK))

    def block_on(self, lock: Expr, microseconds: int) -> None:
        self.call("invoke", self.read(self.pool, _Shared.ACQUIRE), lock, microseconds, 0)

    def share(self, step: Expr, frame: Expr, chunks_per_thread: Expr) -> None:
        self.write(self.pool, _Shared.STEP, step)
        self.write(self.pool, _Shared.FRAME, frame)
        self.write(self.pool, _Shared.UNFINISHED, chunks_per_thread * self.threads)
        with self.loop(0, self.threads) as thread:
            self.write(self.seat(thread), _Seat.UNCLAIMED, chunks_per_thread)
            self.wake(self.seat(thread))
        self.work(as_index(0))
        spins = self.variable(as_index(0))
        unfinished = self.variable(self.read(self.pool, _Shared.UNFINISHED))
        with self.while_(unfinished > 0):
            self.call("pause")
            self.assign(spins, spins + 1)
            with self.if_(spins > SPINS_BEFORE_NAP):
                # The thread being waited for may need this very core.
                self.block_on(self.read(self.pool, _Shared.NAP_LOCK), NAP_MICROSECONDS)
            self.assign(unfinished, self.read(self.pool, _Shared.UNFINISHED))


def _leader() -> _Routine:
    """`lead(steps, frame, step_count, pool)`. If another call has the pool, it works alone."""
    steps, frame, count, pool = codegen.PARAMETERS[:4]
    code = _Routine(pool)
    has_pool = equal(code.update("exchange", pool, _Shared.BUSY, 1), 0)
    with code.loop(0, count) as number:
        step = steps + number * len(StepField) * WORD
        chunks_per_thread = code.read(step, StepField.CHUNKS_PER_THREAD)
        with code.if_(has_pool & (chunks_per_thread > 0)):
            code.share(step, frame, chunks_per_thread)
        with code.else_():
            code.run_tasks(step, frame, 0, code.read(step, StepField.TASKS), 0)
    with code.if_(has_pool):
        code.write(pool, _Shared.BUSY, 0)
    return code


def _follower() -> _Routine:
    """`follow(pool, me)`: spins for work, sleeps when none comes, and returns when told to stop."""
    pool, me = codegen.PARAMETERS[:2]
    code = _Routine(pool)
    seat, spins, stopping = code.seat(me), code.variable(as_index(0)), code.variable(as_index(0))
    with code.while_(equal(stopping, 0)):
        code.call("pause")
        code.assign(spins, spins + 1)
        with code.if_(code.read(seat, _Seat.UNCLAIMED) > 0):
            code.work(me)
            code.assign(spins, 0)
        with code.if_(spins > SPINS_BEFORE_SLEEP):
            code.write(seat, _Seat.ASLEEP, 1)
            code.block_on(code.read(seat, _Seat.LOCK), -1)
            code.assign(spins, 0)
        code.assign(stopping, code.read(pool, _Shared.STOPPING))
    return code


@functools.cache
def _native(
    routine: Callable[[], _Routine], arity: int
) -> tuple[Callable[..., None], NativeFunction]:
    target = host_target()
    function = compiler_for(target).load(codegen.generate(routine().finish(), target))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(function.address), function


def _python_function(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def _new_held_lock() -> int:
    """CPython's own locks work on every platform, and without the interpreter."""
    lock: int = ctypes.CFUNCTYPE(ctypes.c_void_p)(_python_function("PyThread_allocate_lock"))()
    acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(_python_function("PyThread_acquire_lock"))(lock, 0)
    return lock


class Pool:
    """`threads - 1` workers, which start when first needed and stay in native code."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._words = aligned_bytes((_Shared.SEATS + threads * LINE) * WORD).view(np.int64)
        self._seats = self._words[_Shared.SEATS :].reshape(threads, LINE)
        self.address: int = self._words.ctypes.data
        self._reset()
        atexit.register(self._stop)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    @property
    def lead(self) -> Callable[..., None]:
        return _native(_leader, 4)[0]

    def _reset(self) -> None:
        self._workers: Sequence[threading.Thread] = ()
        self._starting = threading.Lock()
        self.is_started = False
        self._words[:] = 0
        self._words[_Shared.THREADS] = self.threads
        self._words[_Shared.NAP_LOCK] = _new_held_lock()
        self._words[_Shared.ACQUIRE] = _python_function("PyThread_acquire_lock_timed")
        self._words[_Shared.RELEASE] = _python_function("PyThread_release_lock")

    def start(self) -> None:
        with self._starting:
            if self.is_started:
                return
            follow = _native(_follower, 2)[0]
            self._seats[:, _Seat.LOCK] = [_new_held_lock() for _ in range(self.threads)]
            self._workers = [
                threading.Thread(target=follow, args=(self.address, me), name="foveal", daemon=True)
                for me in range(1, self.threads)
            ]
            for worker in self._workers:
                worker.start()
            self.is_started = True

    def _stop(self) -> None:
        """No worker may be spinning in this code or memory when the interpreter frees them."""
        self._words[_Shared.STOPPING] = 1
        for seat, worker in zip(self._seats[1:], self._workers, strict=False):
            while worker.is_alive() and not seat[_Seat.ASLEEP]:
                worker.join(0.001)


@functools.cache
def pool_of(threads: int) -> Pool:
    return Pool(threads)
