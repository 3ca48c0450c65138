"""The native side of the thread pool, written in the IR.

For each step, the main thread deals every thread a consecutive range of chunks, so that a thread
meets the same rows from layer to layer. A thread that finishes its own range takes from the
others'. The main thread waits only for chunks that have been taken, so a worker that is asleep,
slow or lost in a fork costs speed and never progress.
"""

from __future__ import annotations

from foveal.backends.cpu.runner.abi import LINE, WORD, PoolField, StepField, WorkerSlot
from foveal.backends.llvm.routine_builder import PARAMETERS, RoutineBuilder
from foveal.ir.arithmetic import equal, not_equal, op
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index
from foveal.ir.stmt import Kernel

SPINS_BEFORE_SLEEP = 20_000
"""A worker's wait: about half a millisecond, to bridge the Python between two calls in a loop."""

MAIN_SPINS_BEFORE_SLEEP = 5_000

_MAIN_IS_ASLEEP = 2**32


class PoolBuilder(RoutineBuilder):
    """A builder of code that works in a pool, once `join` has said which."""

    def join(self, pool: Expr) -> None:
        self.pool, self.threads = pool, self.read(pool, PoolField.THREADS)

    def slot_of(self, thread: Expr) -> Expr:
        return self.pool + (thread * LINE + PoolField.WORKER_SLOTS) * WORD

    def run_tasks(self, step: Expr, buffers: Expr, first: Extent, end: Extent, me: Extent) -> None:
        """Calls a step's kernel for the tasks from `first` up to `end`, as worker `me`."""
        fields = (StepField.FUNCTION, StepField.ARGUMENTS, StepField.FIRST_TASK)
        function, arguments, start = (self.read(step, field) for field in fields)
        self.call(
            "invoke", function, step + arguments * WORD, buffers, start + first, start + end, me
        )

    def work(self, me: Expr) -> None:
        """Runs chunks until none is left unclaimed, starting with this thread's own."""
        with self.loop(0, self.threads) as distance:
            owner = self.let((me + distance) % self.threads)
            slot = self.slot_of(owner)
            left = self.variable(self.read(slot, WorkerSlot.UNCLAIMED))
            with self.while_(left > 0):
                self.assign(left, self.update("add", slot, WorkerSlot.UNCLAIMED, -1))
                with self.if_(left > 0):
                    # Only a claim keeps the step from ending, so only now is it safe to look at.
                    step = self.read(self.pool, PoolField.STEP)
                    buffers = self.read(self.pool, PoolField.BUFFERS)
                    tasks = self.read(step, StepField.TASKS)
                    per_thread = self.read(step, StepField.CHUNKS_PER_THREAD)
                    chunk, chunks = (owner + 1) * per_thread - left, per_thread * self.threads
                    first, end = (self.let(tasks * (chunk + n) // chunks) for n in (0, 1))
                    with self.if_(first < end):
                        self.run_tasks(step, buffers, first, end, me)
                    self.finish_chunk()
                    self.assign(left, left - 1)

    def finish_chunk(self) -> None:
        """Counts a chunk as done. The last of a step wakes the main thread, if that sleeps."""
        unfinished = self.update("add", self.pool, PoolField.UNFINISHED, -1)
        with self.if_(equal(unfinished, _MAIN_IS_ASLEEP + 1)):
            self.post(self.read(self.pool, PoolField.MAIN_SEMAPHORE))

    def wake(self, slot: Expr) -> None:
        with self.if_(not_equal(self.read(slot, WorkerSlot.ASLEEP), 0)):
            self.write(slot, WorkerSlot.ASLEEP, 0)
            self.post(self.read(slot, WorkerSlot.SEMAPHORE))

    def post(self, semaphore: Expr) -> None:
        self._call_host(PoolField.POST, semaphore)

    def wait(self, semaphore: Expr) -> None:
        self._call_host(PoolField.WAIT, semaphore)

    def _call_host(self, function: PoolField, semaphore: Expr) -> None:
        context = self.read_bits(self.pool, PoolField.CONTEXT)
        self.call("invoke", self.read(self.pool, function), semaphore, context)

    def distribute(self, step: Expr, buffers: Expr, chunks_per_thread: Expr) -> None:
        """Runs one step as the main thread: deals out its chunks, works, and waits for them all."""
        self.write(self.pool, PoolField.STEP, step)
        self.write(self.pool, PoolField.BUFFERS, buffers)
        self.write(self.pool, PoolField.UNFINISHED, chunks_per_thread * self.threads)
        with self.loop(0, self.threads) as thread:
            self.write(self.slot_of(thread), WorkerSlot.UNCLAIMED, chunks_per_thread)
            self.wake(self.slot_of(thread))
        self.work(as_index(0))
        self.await_chunks()

    def await_chunks(self) -> None:
        """Spins, and then sleeps, since the thread being waited for may need this very core.

        It is woken, and does not poll: the shortest sleep on Windows lasts a millisecond or more.
        """
        spins = self.variable(as_index(0))
        unfinished = self.variable(self.read(self.pool, PoolField.UNFINISHED))
        with self.while_((unfinished > 0) & (spins < MAIN_SPINS_BEFORE_SLEEP)):
            self.call("pause")
            self.assign(spins, spins + 1)
            self.assign(unfinished, self.read(self.pool, PoolField.UNFINISHED))
        with self.if_(unfinished > 0):
            left = self.update("add", self.pool, PoolField.UNFINISHED, _MAIN_IS_ASLEEP)
            with self.if_(left > 0):
                self.wait(self.read(self.pool, PoolField.MAIN_SEMAPHORE))


def worker_loop() -> Kernel:
    """The routine `worker_loop(slot)`, which spins for work, and sleeps when none comes."""
    code = PoolBuilder()
    slot = PARAMETERS[0]
    code.join(pool := code.read(slot, WorkerSlot.POOL))
    me = code.let(op("div", slot - code.slot_of(as_index(0)), LINE * WORD))
    spins, stopping = code.variable(as_index(0)), code.variable(as_index(0))
    with code.while_(equal(stopping, 0)):
        code.call("pause")
        code.assign(spins, spins + 1)
        with code.if_(code.read(slot, WorkerSlot.UNCLAIMED) > 0):
            code.work(me)
            code.assign(spins, 0)
        with code.if_(spins > SPINS_BEFORE_SLEEP):
            code.write(slot, WorkerSlot.ASLEEP, 1)
            code.wait(code.read(slot, WorkerSlot.SEMAPHORE))
            code.assign(spins, 0)
        code.assign(stopping, code.read(pool, PoolField.STOPPING))
    return code.finish()
