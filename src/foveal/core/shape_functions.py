"""Integer functions of a call's dimensions, as plain data that the cache can hold."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from foveal.core.float_bits import FLOAT_OPERATIONS

Dimensions: TypeAlias = Sequence[int]
"""The extents of a call's arrays, end to end, and then any other numbers that it depends on."""

Instruction: TypeAlias = tuple[str, int, int]
"""One of the `OPERATIONS`, and the registers of its operands."""


def _floor_quotient(dividend: int, divisor: int) -> int:
    """Floor division that takes a zero divisor as 1.

    Only an empty tensor, or dimensions that another guard refuses, divide by zero.
    """
    return dividend // (divisor or 1)


def _floor_remainder(dividend: int, divisor: int) -> int:
    return dividend % (divisor or 1)


def _quotient(dividend: int, divisor: int) -> int:
    magnitude = _floor_quotient(abs(dividend), abs(divisor))
    return -magnitude if (dividend < 0) != (divisor < 0) else magnitude


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": _floor_quotient,
    "mod": _floor_remainder,
    "div": _quotient,
    "rem": lambda dividend, divisor: dividend - _quotient(dividend, divisor) * divisor,
    "min": min,
    "max": max,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    **FLOAT_OPERATIONS,
}
"""The instructions, by the IR's names where it has them. `div` and `rem` round towards zero."""


class ShapeFunction:
    """A straight-line program over registers, which gives a list of numbers.

    The registers are `constants`, the dimensions at `positions`, and each instruction's result.
    """

    def __init__(
        self,
        constants: Sequence[int],
        positions: Sequence[int],
        instructions: Sequence[Instruction],
        results: Sequence[int],
    ) -> None:
        self.plain = constants, positions, instructions, results
        """The arguments that make it again."""
        self._constants, self._positions, self._results = constants, positions, results
        self._steps = [(OPERATIONS[name], left, right) for name, left, right in instructions]

    def __repr__(self) -> str:
        """Its JSON, which is the same whether its fields are tuples or, from the cache, lists."""
        return json.dumps(self.plain)

    def __call__(self, dimensions: Dimensions) -> list[int]:
        registers = [*self._constants, *map(dimensions.__getitem__, self._positions)]
        for operation, left, right in self._steps:
            registers.append(operation(registers[left], registers[right]))
        return [registers[result] for result in self._results]
