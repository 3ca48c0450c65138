"""The runner's table of steps as plain data: how it is assembled, and how it is linked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveal.backends.cpu.runner.abi import ABSOLUTE, OPCODES, Header, InstructionField, StepField
from foveal.core.arrays import address_of
from foveal.core.dtypes import Array
from foveal.core.shape_functions import ShapeFunction

CONSTANT = -1
"""A stand-in for a slot, which makes an argument the address of the constant of that number."""

THREAD_COUNT = -1
"""A stand-in for the position of a dimension, which means the size of the pool."""


class StepCall(NamedTuple):
    """One step, as `assemble` is told of it: the number of its kernel, and its arguments' slots."""

    function: int
    slots: Sequence[int]
    """For each argument, the slot of the buffers that its number is added to."""
    fewest_tasks_per_chunk: int = 1
    copies: tuple[int, int] = (ABSOLUTE, ABSOLUTE)
    """Its `StepField.DONOR` and `StepField.UPDATE`."""


class StepTable(NamedTuple):
    """A table of steps that holds no address, and serves every shape and thread count."""

    words: Array
    """The table itself, with a number in place of each kernel's and each constant's address."""
    shape_code: Array
    constant_words: Array
    """The positions in `words` of the constants' numbers."""
    first_extra: int
    """The word from which on the shape function's extra results are put."""

    def linked(self, functions: Sequence[int], constants: Sequence[int]) -> Array:
        """The words, with these addresses for their numbers. `shape_code` must outlive them."""
        words = self.words.copy()
        called = rows_of(words)[:, StepField.FUNCTION]
        called[:] = np.array(functions, np.int64)[called]
        words[self.constant_words] = np.array(constants, np.int64)[words[self.constant_words]]
        words[Header.SHAPE_CODE] = address_of(self.shape_code)
        return words


def rows_of(words: Array) -> Array:
    """A view with a row for each step, up to the last that is run."""
    size = int(words[Header.END_STEP]) * len(StepField)
    return words[len(Header) : len(Header) + size].reshape(-1, len(StepField))


def assemble(steps: Sequence[StepCall], sizes: ShapeFunction) -> StepTable:
    """The table for these steps.

    The results of `sizes` are the bytes of the arena; then for each step its tasks, its cost and
    the number of each argument; and then any extra ones that the host wants.
    """
    words = [0] * (len(Header) + len(steps) * len(StepField))
    words[Header.END_STEP] = len(steps)
    places, constant_words = [int(Header.ARENA_BYTES)], []
    for number, step in enumerate(steps):
        row = len(Header) + number * len(StepField)
        words[row + StepField.FUNCTION] = step.function
        words[row + StepField.ARGUMENTS] = len(words) - row
        words[row + StepField.FEWEST_TASKS_PER_CHUNK] = step.fewest_tasks_per_chunk
        words[row + StepField.DONOR], words[row + StepField.UPDATE] = step.copies
        places += row + StepField.TASKS, row + StepField.COST
        for slot in step.slots:
            words += ABSOLUTE if slot == CONSTANT else slot, 0
            places.append(len(words) - 1)
            if slot == CONSTANT:
                constant_words.append(len(words) - 1)
    first_extra, extra = len(words), len(sizes.plain[-1]) - len(places)
    places += range(first_extra, first_extra + extra)
    words += [0] * extra
    code = _shape_code(sizes, places, words)
    words[Header.INSTRUCTIONS] = len(code)
    shape_code = np.array(code, np.int64).reshape(-1, len(InstructionField))
    return StepTable(
        np.array(words, np.int64), shape_code, np.array(constant_words, np.int64), first_extra
    )


def _shape_code(
    sizes: ShapeFunction, places: Sequence[int], words: list[int]
) -> list[tuple[int, int, int, int]]:
    """The instructions that put each result in its place. It adds their registers to `words`.

    Results that are constants are put there at once.
    """
    constants, positions, instructions, results = sizes.plain
    first, code = len(words), []
    words += *constants, *[0] * (len(positions) + len(instructions))
    for word, position in enumerate(positions, first + len(constants)):
        name, source = (
            ("copy", Header.THREADS) if position == THREAD_COUNT else ("dimension", position)
        )
        code.append((OPCODES.index(name), source, 0, word))
    for word, (name, left, right) in enumerate(instructions, len(words) - len(instructions)):
        code.append((OPCODES.index(name), first + left, first + right, word))
    for place, register in zip(places, results, strict=True):
        if register < len(constants):
            words[place] = constants[register]
        else:
            code.append((OPCODES.index("copy"), first + register, 0, place))
    return code
