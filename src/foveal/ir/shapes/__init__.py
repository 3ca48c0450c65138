"""Symbolic dimensions: integers that have a formula and an example value, and record guards.

Read `dim` first, and then `space`, which answers a `Dim`'s questions. A formula is a polynomial
over `unknown`s. `guards` and `facts` hold what has been assumed and what follows from it, and
`functions` compiles guards and sizes for the run. `reading` and `floats` turn a model's shape
arithmetic into sizes, and `composition` carries sizes from one trace into another.
"""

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
