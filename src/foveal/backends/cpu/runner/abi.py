"""The data that the runner shares with its host, all of it arrays of 64-bit words.

    int64_t run(int64_t *steps, int64_t *buffers, const int64_t *dims, int64_t *pool);
    void worker_loop(int64_t *slot);

`run` first works out the sizes in `steps` from `dims`, and then runs the steps. It returns zero if
it has run them. Otherwise it returns a positive number and leaves `Header.ARENA_BYTES` up to date:
either `buffers` is null, or its arena is too small. `dims` may be null if the shapes are fixed, or
are those that the table was last given with a pool of this size. Calls that pass none, after the
first, only read the table, and so may share it.

The first worker slot of a pool is for the caller of `run`, which is the pool's *main thread*. The
host starts a thread in `worker_loop` for any of the others.
"""

from __future__ import annotations

from enum import IntEnum

from foveal.core.shape_functions import OPERATIONS

WORD = 8


class Header(IntEnum):
    """The first words of a table of steps. The steps follow, then arguments, then registers."""

    FIRST_STEP = 0
    END_STEP = 1
    ARENA_BYTES = 2
    THREADS = 3
    """The size of the pool that the sizes were worked out for, or zero until they are."""
    COST = 4
    SHARED_STEPS = 5
    SHAPE_CODE = 6
    """The address of the instructions that work the sizes out."""
    INSTRUCTIONS = 7


class StepField(IntEnum):
    """The words of one step, which is one kernel's call."""

    FUNCTION = 0
    ARGUMENTS = 1
    """The words from the step's start to its arguments. Each is a slot and a number to add."""
    TASKS = 2
    """The number of tasks. A step without any is skipped."""
    CHUNKS_PER_THREAD = 3
    """How many chunks each thread is dealt, or zero for a step too small to be worth sharing."""
    FIRST_TASK = 4
    COST = 5
    FEWEST_TASKS_PER_CHUNK = 6
    DONOR = 7
    UPDATE = 8
    """For a step that only copies, the slots that it reads and writes; otherwise `ABSOLUTE`. It is
    skipped if they hold one address."""


class InstructionField(IntEnum):
    """The words of an instruction of shape code. Its operands are places in the table of steps."""

    OPCODE = 0
    LEFT = 1
    RIGHT = 2
    RESULT = 3


OPCODES = ("copy", *OPERATIONS, "dimension")
"""The operations of shape code. The left operand of a `dimension` is a position in `dims`."""

ABSOLUTE, ARENA, ARENA_BYTES, FIRST_ARRAY = range(4)
"""The slots of `buffers`: zero, the arena's address and size, the addresses of the inputs and
outputs, and how many elements lie between the rows of each input."""

LINE = 16
"""Words from one thread's counters to the next: two cache lines, as cores fetch them in pairs."""


class PoolField(IntEnum):
    """The words of a pool. The host sets those up to `CONTEXT`, and clears the rest."""

    THREADS = 0
    STOPPING = 1
    """A flag that makes `worker_loop` return. A thread that sleeps must be woken for that."""
    MAIN_SEMAPHORE = 2
    WAIT = 3
    POST = 4
    """`WAIT` and `POST` are functions of a semaphore, which starts at zero, and of `CONTEXT`."""
    CONTEXT = 5
    HAS_WORKERS = 6
    """A flag that the host sets once it has started the workers. The runner ignores it."""
    STEP = LINE
    BUFFERS = LINE + 1
    BUSY = LINE + 2
    UNFINISHED = 2 * LINE
    """The step's unfinished chunks, plus a flag while the main thread sleeps on them."""
    WORKER_SLOTS = 3 * LINE
    """The start of the threads' slots, each of which is a `LINE` of its own."""


class WorkerSlot(IntEnum):
    """The words of one thread. The host sets `SEMAPHORE` and `POOL` before that starts."""

    UNCLAIMED = 0
    """How many of the thread's chunks no thread has yet taken."""
    ASLEEP = 1
    SEMAPHORE = 2
    POOL = 3
