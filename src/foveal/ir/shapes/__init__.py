"""Symbolic dimensions: integers that have a formula and an example value, and record guards."""

from foveal.ir.shapes.dim import (
    Dim,
    certainly_at_most,
    certainly_equal,
    certainly_same_shape,
    example_of,
    is_symbolic,
    key_of,
    larger,
    map_dims,
    simplified,
    smaller,
)
from foveal.ir.shapes.space import ShapeSpace
from foveal.ir.shapes.unknown import Unknown

__all__ = [
    "Dim",
    "ShapeSpace",
    "Unknown",
    "certainly_at_most",
    "certainly_equal",
    "certainly_same_shape",
    "example_of",
    "is_symbolic",
    "key_of",
    "larger",
    "map_dims",
    "simplified",
    "smaller",
]
