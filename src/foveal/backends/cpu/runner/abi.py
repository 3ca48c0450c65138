"""The data that the runner shares with its host, all of it arrays of 64-bit words.

    int64_t run(int64_t *steps, int64_t *buffers, const int64_t *dims, int64_t *pool);
    void follow(int64_t *seat);

`run` first works out the sizes in `steps` from `dims`, and then runs the steps. It returns zero if
it has run them. Otherwise it returns a positive number and leaves `Header.ARENA_BYTES` up to date:
either `buffers` is null, or its arena is too small. `dims` may be null if the shapes are fixed, or
are those that the table was last given with a pool of this size. Calls that pass none, after the
first, only read the table, and so may share it.

The first seat of a pool is for the caller of `run`. The host starts a thread in `follow` for any
of the others.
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
    """Those of the pool that the sizes were worked out for. It is zero until then."""
    COST = 4
    SHARED_STEPS = 5
    SHAPE_CODE = 6
    """The address of the instructions that work the sizes out."""
    INSTRUCTIONS = 7


class StepField(IntEnum):
    FUNCTION = 0
    ARGUMENTS = 1
    """How many words after the start of the step they lie. Each is a slot and a number to add."""
    TASKS = 2
    """A step without any is skipped."""
    CHUNKS_PER_THREAD = 3
    """Zero for a step too small to be worth sharing."""
    FIRST_TASK = 4
    COST = 5
    FEWEST_TASKS_PER_CHUNK = 6


class InstructionField(IntEnum):
    """The operands and the result are words of the table of steps, counted from its start."""

    OPCODE = 0
    LEFT = 1
    RIGHT = 2
    RESULT = 3


OPCODES = ("copy", *OPERATIONS, "dimension")
"""The left operand of a `dimension` is a position in `dims`."""

ABSOLUTE, ARENA, ARENA_BYTES, FIRST_ARRAY = range(4)
"""The slots of `buffers`: zero, the arena's address and size, the addresses of the inputs and
outputs, and how many elements lie between the rows of each input."""

LINE = 16
"""Words from one thread's counters to the next: two cache lines, as cores fetch them in pairs."""


class Shared(IntEnum):
    """The words of a pool. The host sets those up to `CONTEXT`, and clears the rest."""

    THREADS = 0
    STOPPING = 1
    """Once it is set, `follow` returns. A thread that sleeps must be woken for that."""
    LEADER_SEMAPHORE = 2
    WAIT = 3
    POST = 4
    """These two are functions of a semaphore, which starts at zero, and of `CONTEXT`."""
    CONTEXT = 5
    HAS_WORKERS = 6
    """For the host's own use."""
    STEP = LINE
    BUFFERS = LINE + 1
    BUSY = LINE + 2
    UNFINISHED = 2 * LINE
    """The count of the step's unfinished chunks, plus a flag while the leader sleeps on them."""
    SEATS = 3 * LINE
    """From here on, each thread has a seat, which is a `LINE` of its own."""


class Seat(IntEnum):
    UNCLAIMED = 0
    ASLEEP = 1
    SEMAPHORE = 2
    POOL = 3
    """The host sets these two before the seat's thread starts."""
