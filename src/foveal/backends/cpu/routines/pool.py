"""The native side of the thread pool, written in the IR.

The caller's thread leads. For each step it deals every thread a consecutive range of chunks, so
that a thread meets the same rows from layer to layer. A thread that finishes its own range takes
from the others'. The leader waits only for chunks that have been taken, so a worker that is asleep,
slow or gone never holds a step up.
"""

from __future__ import annotations

from foveal.backends.cpu.runner.abi import LINE, WORD, Seat, Shared, StepField
from foveal.backends.llvm.routine_builder import PARAMETERS, RoutineBuilder
from foveal.ir.arithmetic import equal, not_equal, op
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index
from foveal.ir.stmt import Kernel

SPINS_BEFORE_SLEEP = 20_000
"""About half a millisecond: long enough to bridge the Python between two calls in a loop."""

LEADER_SPINS_BEFORE_SLEEP = 5_000

_LEADER_IS_ASLEEP = 2**32


class PoolBuilder(RoutineBuilder):
    def join(self, pool: Expr) -> None:
        self.pool, self.threads = pool, self.read(pool, Shared.THREADS)

    def seat(self, thread: Expr) -> Expr:
        return self.pool + (thread * LINE + Shared.SEATS) * WORD

    def run_tasks(self, step: Expr, buffers: Expr, first: Extent, end: Extent, me: Extent) -> None:
        fields = (StepField.FUNCTION, StepField.ARGUMENTS, StepField.FIRST_TASK)
        function, arguments, start = (self.read(step, field) for field in fields)
        self.call(
            "invoke", function, step + arguments * WORD, buffers, start + first, start + end, me
        )

    def work(self, me: Expr) -> None:
        """Runs chunks until none is left unclaimed, starting with this thread's own."""
        with self.loop(0, self.threads) as distance:
            owner = self.let((me + distance) % self.threads)
            seat = self.seat(owner)
            left = self.variable(self.read(seat, Seat.UNCLAIMED))
            with self.while_(left > 0):
                self.assign(left, self.update("add", seat, Seat.UNCLAIMED, -1))
                with self.if_(left > 0):
                    # Only a claim keeps the step from ending, so only now is it safe to look at.
                    step, buffers = (
                        self.read(self.pool, Shared.STEP),
                        self.read(self.pool, Shared.BUFFERS),
                    )
                    tasks, share = (
                        self.read(step, StepField.TASKS),
                        self.read(step, StepField.CHUNKS_PER_THREAD),
                    )
                    chunk, chunks = (owner + 1) * share - left, share * self.threads
                    first, end = (self.let(tasks * (chunk + n) // chunks) for n in (0, 1))
                    with self.if_(first < end):
                        self.run_tasks(step, buffers, first, end, me)
                    self.finish_chunk()
                    self.assign(left, left - 1)

    def finish_chunk(self) -> None:
        """The last one of a step wakes the leader, if that sleeps."""
        unfinished = self.update("add", self.pool, Shared.UNFINISHED, -1)
        with self.if_(equal(unfinished, _LEADER_IS_ASLEEP + 1)):
            self.post(self.read(self.pool, Shared.LEADER_SEMAPHORE))

    def wake(self, seat: Expr) -> None:
        with self.if_(not_equal(self.read(seat, Seat.ASLEEP), 0)):
            self.write(seat, Seat.ASLEEP, 0)
            self.post(self.read(seat, Seat.SEMAPHORE))

    def post(self, semaphore: Expr) -> None:
        self._call_host(Shared.POST, semaphore)

    def wait(self, semaphore: Expr) -> None:
        self._call_host(Shared.WAIT, semaphore)

    def _call_host(self, function: Shared, semaphore: Expr) -> None:
        context = self.read_bits(self.pool, Shared.CONTEXT)
        self.call("invoke", self.read(self.pool, function), semaphore, context)

    def share(self, step: Expr, buffers: Expr, chunks_per_thread: Expr) -> None:
        self.write(self.pool, Shared.STEP, step)
        self.write(self.pool, Shared.BUFFERS, buffers)
        self.write(self.pool, Shared.UNFINISHED, chunks_per_thread * self.threads)
        with self.loop(0, self.threads) as thread:
            self.write(self.seat(thread), Seat.UNCLAIMED, chunks_per_thread)
            self.wake(self.seat(thread))
        self.work(as_index(0))
        self.await_chunks()

    def await_chunks(self) -> None:
        """Spins, and then sleeps, since the thread being waited for may need this very core.

        It is woken, and does not poll: the shortest sleep on Windows lasts a millisecond or more.
        """
        spins = self.variable(as_index(0))
        unfinished = self.variable(self.read(self.pool, Shared.UNFINISHED))
        with self.while_((unfinished > 0) & (spins < LEADER_SPINS_BEFORE_SLEEP)):
            self.call("pause")
            self.assign(spins, spins + 1)
            self.assign(unfinished, self.read(self.pool, Shared.UNFINISHED))
        with self.if_(unfinished > 0):
            left = self.update("add", self.pool, Shared.UNFINISHED, _LEADER_IS_ASLEEP)
            with self.if_(left > 0):
                self.wait(self.read(self.pool, Shared.LEADER_SEMAPHORE))


def follower() -> Kernel:
    """`follow(seat)`: spins for work, sleeps when none comes, and returns when told to stop."""
    code = PoolBuilder()
    seat = PARAMETERS[0]
    code.join(pool := code.read(seat, Seat.POOL))
    me = code.let(op("div", seat - code.seat(as_index(0)), LINE * WORD))
    spins, stopping = code.variable(as_index(0)), code.variable(as_index(0))
    with code.while_(equal(stopping, 0)):
        code.call("pause")
        code.assign(spins, spins + 1)
        with code.if_(code.read(seat, Seat.UNCLAIMED) > 0):
            code.work(me)
            code.assign(spins, 0)
        with code.if_(spins > SPINS_BEFORE_SLEEP):
            code.write(seat, Seat.ASLEEP, 1)
            code.wait(code.read(seat, Seat.SEMAPHORE))
            code.assign(spins, 0)
        code.assign(stopping, code.read(pool, Shared.STOPPING))
    return code.finish()
