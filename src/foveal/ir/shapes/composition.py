"""Applies a shape function to symbolic sizes, which carries formulas from one space to another."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from foveal.core.float_bits import FLOAT_OPERATIONS
from foveal.core.shape_functions import OPERATIONS, ShapeFunction
from foveal.ir.shapes.dim import larger, smaller
from foveal.ir.shapes.floats import float_operation

_ON_SIZES: dict[str, Callable[[int, int], int]] = {
    **OPERATIONS,
    **{name: functools.partial(float_operation, name) for name in FLOAT_OPERATIONS},
    "min": smaller,
    "max": larger,
}


def composed(function: ShapeFunction, sizes: Sequence[int]) -> list[int]:
    """The function's results for numbers and `Dim`s. Each comparison in it becomes a guard."""
    constants, positions, instructions, results = function.plain
    registers = [*constants, *(sizes[position] for position in positions)]
    for name, left, right in instructions:
        registers.append(_ON_SIZES[name](registers[left], registers[right]))
    return [registers[result] for result in results]
