"""Applies a shape function to symbolic sizes, which carries formulas from one space to another."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.core.shape_functions import OPERATIONS, ShapeFunction
from foveal.ir.shapes.dim import larger, smaller

_ON_SIZES = {**OPERATIONS, "min": smaller, "max": larger}


def composed(function: ShapeFunction, sizes: Sequence[int]) -> list[int]:
    """Its results for these numbers and `Dim`s. Each comparison in it becomes a guard on them."""
    constants, positions, instructions, results = function.plain
    registers = [*constants, *(sizes[position] for position in positions)]
    for name, left, right in instructions:
        registers.append(_ON_SIZES[name](registers[left], registers[right]))
    return [registers[result] for result in results]
