"""What follows from the guards of a trace: a range for each unknown, and substitutions."""

from __future__ import annotations

import math
from collections.abc import Iterator

from foveal.ir.expr import Expr, Var
from foveal.ir.index import as_index, factors_of, split, weighted_sum
from foveal.ir.shapes.unknown import Derivation, Range, Unknown
from foveal.ir.traverse import substitute


class Facts:
    """Interval analysis over polynomials. All that it concludes is true, but it misses much.

    It draws no conclusion from an upper limit on several unknowns, so `guards.py` may drop those.
    """

    def __init__(self) -> None:
        self.ranges: dict[Expr, Range] = {}
        """The range of each unknown, oldest first."""
        self._solutions: dict[Var, Expr] = {}
        """For each unknown that has been eliminated, its value in terms of the remaining ones."""
        self._normalised: dict[Expr, Expr] = {}

    def copy(self) -> Facts:
        other = Facts()
        other.ranges, other._solutions = self.ranges.copy(), self._solutions.copy()
        return other

    def normalised(self, formula: Expr) -> Expr:
        """The formula in terms of the unknowns that have not been eliminated."""
        solutions = self._solutions
        if not solutions or solutions.keys().isdisjoint(formula.free):
            return formula
        if formula not in self._normalised:
            values = {v: solutions[v] for v in formula.free if v in solutions}
            self._normalised[formula] = substitute(formula, values)
        return self._normalised[formula]

    def range_of(self, formula: Expr) -> Range:
        """A range that holds the formula's value, by interval arithmetic."""
        terms, low = split(formula)
        high = low
        for term, weight in terms.items():
            ends = [weight]
            for factor in factors_of(term):
                limits = self.ranges.get(factor) or tuple(map(int, factor.bounds))
                ends = [end * limit for end in (min(ends), max(ends)) for limit in limits]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def range_of_derived(self, origin: Derivation) -> Range:
        return origin.range_for(*(self.range_of(self.normalised(each)) for each in origin[1:]))

    def assume_nonnegative(self, formula: Expr) -> None:
        """Narrows the ranges by the fact that `formula >= 0`."""
        if self._narrow_operands(formula, frozenset()):
            self._propagate()

    def assume_zero(self, formula: Expr) -> None:
        """Narrows the ranges by the fact that `formula == 0`, and tries to eliminate an unknown."""
        formula = _without_common_factor(formula)
        for signed in (formula, -formula):
            self.assume_nonnegative(self.normalised(signed))
        for signed in (formula, -formula):
            self._pin_if_least(self.normalised(signed))
        if solved := _solved_for_one_unknown(self.normalised(formula)):
            unknown, value = solved
            low, high = self.ranges[unknown]
            self._eliminate(unknown, value)
            self._narrow_operands(value - low, frozenset())
            self._narrow_operands(as_index(high) - value, frozenset())  # It may exceed 64 bits.
        self._propagate()

    def _narrow(self, unknown: Expr, least: float, most: float) -> bool:
        """Limits an unknown, and says if its range shrank. Impossible limits leave one value."""
        low, high = old = self.ranges[unknown]
        low = int(min(max(low, least), high))
        self.ranges[unknown] = new = low, int(max(min(high, most), low))
        return new != old

    def _narrow_operands(self, nonnegative: Expr, visited: frozenset[Unknown]) -> bool:
        """Works backwards from a formula with one term. Returns whether any range shrank."""
        has_changed = False
        for unknown, least, most in list(self._limits_given(nonnegative)):
            if unknown not in visited and self._narrow(unknown, least, most):
                has_changed = True
                for implied in self._consequences_of_lower_limit(unknown):
                    self._narrow_operands(implied, visited | {unknown})
        return has_changed

    def _limits_given(self, nonnegative: Expr) -> Iterator[tuple[Unknown, float, float]]:
        terms, offset = split(nonnegative)
        if len(terms) != 1:
            return
        ((term, weight),) = terms.items()
        least = -(offset // weight) if weight > 0 else -math.inf
        if isinstance(term, Unknown):
            yield term, least, math.inf if weight > 0 else offset // -weight
        elif least > 0 and all(self.range_of(each)[0] >= 0 for each in factors_of(term)):
            yield from ((f, 1, math.inf) for f in factors_of(term) if isinstance(f, Unknown))

    def _consequences_of_lower_limit(self, unknown: Unknown) -> Iterator[Expr]:
        """Formulas that cannot be negative, given the least value of `unknown`."""
        least = self.ranges[unknown][0]
        if unknown in self._solutions:
            yield self._solutions[unknown] - least
        if not isinstance(unknown.origin, Derivation):
            return
        operation, left, right = unknown.origin
        if operation == "min":
            yield from (left - least, right - least)
        elif operation == "max":
            pairs = (left, right), (right, left)
            yield from (own - least for own, other in pairs if self.range_of(other)[1] < least)
        elif operation == "floordiv" and least > 0 and (divisor := self.range_of(right)[0]) > 0:
            yield left - least * divisor

    def _pin_if_least(self, zero: Expr) -> None:
        """If zero is the least that a sum can be, each of its terms is at its own least."""
        if self.range_of(zero)[0] != 0:
            return
        for term, weight in split(zero)[0].items():
            factors = [each for each in factors_of(term) if isinstance(each, Unknown)]
            if isinstance(term, Unknown) or all(self.ranges[each][0] > 0 for each in factors):
                for factor in factors:
                    end = self.ranges[factor][weight < 0]
                    self._narrow(factor, end, end)

    def _propagate(self) -> None:
        """Works forwards to derived unknowns, and eliminates those that have one value left."""
        for unknown in self.ranges:
            assert isinstance(unknown, Unknown)
            if isinstance(unknown.origin, Derivation):
                self._narrow(unknown, *self.range_of_derived(unknown.origin))
            low, high = self.ranges[unknown]
            if low == high and unknown not in self._solutions:
                self._eliminate(unknown, as_index(low))

    def _eliminate(self, unknown: Unknown, value: Expr) -> None:
        known = self._solutions.items()
        self._solutions = {other: substitute(old, {unknown: value}) for other, old in known}
        self._solutions[unknown] = value
        self._normalised = {}


def _without_common_factor(formula: Expr) -> Expr:
    terms, offset = split(formula)
    common = math.gcd(offset, *terms.values()) or 1
    return weighted_sum(((term, w // common) for term, w in terms.items()), offset // common)


def _solved_for_one_unknown(zero: Expr) -> tuple[Unknown, Expr] | None:
    """Solves `zero == 0`, for the newest unknown that it can, preferring sums to differences."""

    def merit(solution: tuple[Unknown, Expr]) -> tuple[bool, int]:
        unknown, value = solution
        return all(weight > 0 for weight in split(value)[0].values()), unknown.serial

    solutions = [
        (term, term - zero * weight)
        for term, weight in split(zero)[0].items()
        if isinstance(term, Unknown) and abs(weight) == 1
    ]
    return max(
        ((u, value) for u, value in solutions if u not in value.free), key=merit, default=None
    )
