"""The native side of the thread pool, written in the IR."""

from __future__ import annotations

from foveal.backends.cpu import codegen
from foveal.backends.cpu.pool import LINE, NO_ARRAYS, JobField, Seat, Shared, StepField
from foveal.backends.cpu.routine_builder import RoutineBuilder
from foveal.backends.cpu.workspaces import FIRST_ARRAY, IS_REFUSED
from foveal.core.abi import BYTE_ORDER, HEADER_BYTES, WORD, ArrayField, ArrayFlag
from foveal.core.dtypes import BOOL, INDEX
from foveal.ir.arithmetic import cast, const, equal, not_equal
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index
from foveal.ir.stmt import Kernel

SPINS_BEFORE_SLEEP = 20_000
"""About half a millisecond: long enough to bridge the Python between two calls in a loop."""

LEADER_SPINS_BEFORE_SLEEP = 5_000

_LEADER_IS_ASLEEP = 2**32
_FOREVER = -1

_CONTIGUOUS_AND_ALIGNED = ArrayFlag.CONTIGUOUS | ArrayFlag.ALIGNED


class _Routine(RoutineBuilder):
    def join(self, pool: Expr) -> None:
        self.pool, self.threads = pool, self.read(pool, Shared.THREADS)

    def seat(self, thread: Expr) -> Expr:
        return self.pool + (thread * LINE + Shared.SEATS) * WORD

    def run_tasks(self, step: Expr, frame: Expr, first: Extent, end: Extent, me: Extent) -> None:
        fields = (StepField.FUNCTION, StepField.ARGUMENTS, StepField.FIRST_TASK)
        function, arguments, start = (self.read(step, field) for field in fields)
        self.call("invoke", function, arguments, frame, start + first, start + end, me)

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
                    step, frame = (
                        self.read(self.pool, Shared.STEP),
                        self.read(self.pool, Shared.FRAME),
                    )
                    tasks, share = (
                        self.read(step, StepField.TASKS),
                        self.read(step, StepField.CHUNKS_PER_THREAD),
                    )
                    chunk, chunks = (owner + 1) * share - left, share * self.threads
                    first, end = (self.let(tasks * (chunk + n) // chunks) for n in (0, 1))
                    with self.if_(first < end):
                        self.run_tasks(step, frame, first, end, me)
                    self.finish_chunk()
                    self.assign(left, left - 1)

    def finish_chunk(self) -> None:
        """The last one of a step wakes the leader, if that sleeps."""
        unfinished = self.update("add", self.pool, Shared.UNFINISHED, -1)
        with self.if_(equal(unfinished, _LEADER_IS_ASLEEP + 1)):
            self.release(self.read(self.pool, Shared.LEADER_LOCK))

    def wake(self, seat: Expr) -> None:
        with self.if_(not_equal(self.read(seat, Seat.ASLEEP), 0)):
            self.write(seat, Seat.ASLEEP, 0)
            self.release(self.read(seat, Seat.LOCK))

    def release(self, lock: Expr) -> None:
        self.call("invoke", self.read(self.pool, Shared.RELEASE), lock)

    def block_on(self, lock: Expr) -> None:
        self.call("invoke", self.read(self.pool, Shared.ACQUIRE), lock, _FOREVER, 0)

    def share(self, step: Expr, frame: Expr, chunks_per_thread: Expr) -> None:
        self.write(self.pool, Shared.STEP, step)
        self.write(self.pool, Shared.FRAME, frame)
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
                self.block_on(self.read(self.pool, Shared.LEADER_LOCK))


def leader() -> Kernel:
    """`lead(job, frame, arrays)` puts a tuple of arrays into the frame, and runs the job's steps.

    It refuses arrays that are not dense. Python would take longer over all that than a kernel does
    over a small image.
    """
    (job, frame, arrays), code = codegen.PARAMETERS[:3], _Routine()
    code.join(code.read(job, JobField.POOL))
    are_dense = code.variable(const(True, BOOL))
    with code.if_(not_equal(arrays, NO_ARRAYS)), code.loop(0, code.length(arrays)) as number:
        fields = code.item(arrays, number) + HEADER_BYTES
        code.write(frame, FIRST_ARRAY + number, code.read(fields, ArrayField.DATA))
        code.assign(are_dense, are_dense & _is_dense(code, fields))
    code.write(frame, IS_REFUSED, cast(~are_dense, INDEX))
    with code.if_(are_dense):
        _lead(code, code.read(job, JobField.STEPS), code.read(job, JobField.COUNT), frame)
    return code.finish()


def _is_dense(code: _Routine, fields: Expr) -> Expr:
    """Whether an array is row-major, aligned, and not big-endian."""
    flags = code.read_bits(fields, ArrayField.FLAGS, 0, _CONTIGUOUS_AND_ALIGNED)
    dtype, (word, byte) = code.read(fields, ArrayField.DTYPE), divmod(BYTE_ORDER, WORD)
    order = code.read_bits(dtype + HEADER_BYTES, word, 8 * byte, 0xFF)
    return equal(flags, _CONTIGUOUS_AND_ALIGNED) & not_equal(order, ord(">"))


def _lead(code: _Routine, steps: Expr, count: Expr, frame: Expr) -> None:
    """If another call has the pool, it works alone."""
    pool = code.pool
    has_pool = equal(code.update("exchange", pool, Shared.BUSY, 1), 0)
    with code.loop(0, count) as number:
        step = steps + number * len(StepField) * WORD
        chunks_per_thread = code.read(step, StepField.CHUNKS_PER_THREAD)
        with code.if_(has_pool & (chunks_per_thread > 0)):
            code.share(step, frame, chunks_per_thread)
        with code.else_():
            code.run_tasks(step, frame, 0, code.read(step, StepField.TASKS), 0)
    with code.if_(has_pool):
        code.write(pool, Shared.BUSY, 0)


def follower() -> Kernel:
    """`follow(pool, me)`: spins for work, sleeps when none comes, and returns when told to stop."""
    (pool, me), code = codegen.PARAMETERS[:2], _Routine()
    code.join(pool)
    seat, spins, stopping = code.seat(me), code.variable(as_index(0)), code.variable(as_index(0))
    with code.while_(equal(stopping, 0)):
        code.call("pause")
        code.assign(spins, spins + 1)
        with code.if_(code.read(seat, Seat.UNCLAIMED) > 0):
            code.work(me)
            code.assign(spins, 0)
        with code.if_(spins > SPINS_BEFORE_SLEEP):
            code.write(seat, Seat.ASLEEP, 1)
            code.block_on(code.read(seat, Seat.LOCK))
            code.assign(spins, 0)
        code.assign(stopping, code.read(pool, Shared.STOPPING))
    return code.finish()
