"""The variables of which symbolic sizes are polynomials."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

from foveal.core.float_bits import FLOAT_OPERATIONS
from foveal.core.shape_functions import OPERATIONS
from foveal.ir.expr import Dimension, Expr

if TYPE_CHECKING:
    from foveal.ir.shapes.space import ShapeSpace

Range: TypeAlias = tuple[int, int]
"""The least and the greatest value."""


class Derivation(NamedTuple):
    """A function of two formulas that is not a polynomial."""

    operation: str
    """One of "floordiv", "mod", "min" and "max", or of the `FLOAT_OPERATIONS`."""
    left: Expr
    right: Expr

    def value_for(self, left: int, right: int) -> int:
        return OPERATIONS[self.operation](left, right)

    def range_for(self, left: Range, right: Range) -> Range:
        """The range of the result for operands in these ranges. A divisor is never zero."""
        if self.operation in ("min", "max") or (left[0] == left[1] and right[0] == right[1]):
            low, high = map(self.value_for, left, right)
            return low, high
        if self.operation in FLOAT_OPERATIONS:
            corners = [self.value_for(one, other) for one in left for other in right]
            return min(corners), max(corners)
        if right[0] < 0:
            largest = max(map(abs, (*left, *right)))
            return -largest, largest
        divisors = max(right[0], 1), max(right[1], 1)
        if self.operation == "mod":
            return 0, min(divisors[1] - 1, left[1]) if left[0] >= 0 else divisors[1] - 1
        corners = [dividend // divisor for dividend in left for divisor in divisors]
        return min(corners), max(corners)


class Unknown(Dimension):
    """A variable of a `ShapeSpace`: one of the call's dimensions, or a function of earlier ones.

    Formulas are polynomials, so each quotient, remainder, minimum and maximum is a new unknown.
    Its `bounds` are those known when it was made. Later guards may narrow them in the space.
    """

    __slots__ = ("example", "origin", "space")
    hint: int
    space: ShapeSpace
    origin: int | Derivation
    """Its position among the dimensions, or how it is computed."""
    example: int
    """Its value in the call that is traced."""

    def __new__(
        cls, space: ShapeSpace, origin: int | Derivation, bounds: Range, example: int, hint: int
    ) -> Self:
        node = super().__new__(cls, bounds, hint)
        node.space, node.origin, node.example = space, origin, example
        return node

    def as_size(self, formula: Expr) -> int:
        return self.space.dim(formula)


def unknowns_of(formula: Expr) -> list[Unknown]:
    """The unknowns that a formula mentions, oldest first."""
    found = [each for each in formula.free if isinstance(each, Unknown)]
    return sorted(found, key=lambda each: each.serial)
