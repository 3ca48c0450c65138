"""Winograd's minimal filtering: a few neighbouring results of a 3-tap filter, in fewer products.

The samples and the taps are read as polynomials. Both are evaluated at some points, multiplied
there, and interpolated back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from foveal.core.dtypes import Array
from foveal.ir.arithmetic import multiply_add
from foveal.ir.expr import Expr

TAPS = 3


@dataclass(frozen=True)
class MinimalFilter:
    """Winograd's F(m, 3) along one axis, which gives m `results` from `size` products.

    It evaluates at zero, at plus and minus each of `magnitudes`, and at infinity.
    """

    magnitudes: tuple[float, ...]

    @property
    def size(self) -> int:
        """How many samples it reads, and how many products it takes."""
        return 2 * len(self.magnitudes) + 2

    @property
    def results(self) -> int:
        return self.size - TAPS + 1

    @property
    def _points(self) -> list[float]:
        return [0, *(sign * each for each in self.magnitudes for sign in (1, -1))]

    def _vanishing(self, except_at: float | None) -> Array:
        """The coefficients of the polynomial whose roots are the points."""
        return np.poly([point for point in self._points if point != except_at])[::-1]

    @property
    def of_taps(self) -> Array:
        """The filter transform G: the matrix that takes the taps to their factors."""
        rows = [
            p ** np.arange(TAPS) / np.polyval(self._vanishing(p)[::-1], p) for p in self._points
        ]
        return np.array([*rows, np.eye(TAPS)[-1]])

    def of_samples(self, samples: Sequence[Expr]) -> list[Expr]:
        """The input transform. Opposite points share the sums over even and over odd samples."""
        factors = [_combination(self._vanishing(0), samples)]
        for magnitude in self.magnitudes:
            weights = self._vanishing(magnitude)
            even = _combination(weights[::2], samples[::2])
            odd = _combination(weights[1::2] / magnitude, samples[1::2])
            factors += [_combination([sign * magnitude, 1], [odd, even]) for sign in (1, -1)]
        return [*factors, _combination(self._vanishing(None), samples)]

    def of_products(self, products: Sequence[Expr]) -> list[Expr]:
        """The output transform, from the products to the results."""
        at_zero, *paired, at_infinity = products
        pairs = list(zip(paired[::2], paired[1::2], strict=True))
        halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
        return [
            _combination(
                [*(each**n for each in self.magnitudes), n == 0, n == self.results - 1],
                [*halves[n % 2], at_zero, at_infinity],
            )
            for n in range(self.results)
        ]


FILTERS = (MinimalFilter((1,)), MinimalFilter((0.625, 1.5)))
"""F(2, 3) and F(4, 3).

The latter's points round several times less than 1 and 2 do, and their products are exact floats.
"""


def _combination(weights: Sequence[float] | Array, values: Sequence[Expr]) -> Expr:
    """A weighted sum. It starts from a term that needs no multiplication, if there is one."""
    terms = [(float(w), value) for w, value in zip(weights, values, strict=False) if w]
    (weight, first), *others = sorted(terms, key=lambda term: term[0] != 1)
    return functools.reduce(_with_term, others, first * weight)


def _with_term(total: Expr, term: tuple[float, Expr]) -> Expr:
    weight, value = term
    if abs(weight) == 1:
        return total + value if weight > 0 else total - value
    return multiply_add(value, weight, total)


def along_both_axes(
    transform: Callable[[Sequence[Expr]], list[Expr]], square: Sequence[Sequence[Expr]]
) -> list[list[Expr]]:
    """A one-dimensional transform applied to a square's columns, and then to its rows."""
    columns = [transform(column) for column in zip(*square, strict=True)]
    return [transform(row) for row in zip(*columns, strict=True)]
