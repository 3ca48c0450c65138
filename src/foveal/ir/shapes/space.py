"""The symbols of one trace, and the guards under which that trace holds."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from fractions import Fraction
from typing import Any, Self, TypeAlias

from foveal.core.forks import delaying_forks
from foveal.core.shape_functions import OPERATIONS, Dimensions
from foveal.core.symbols import LARGEST_EXTENT, Symbol, Symbols
from foveal.ir.expr import Const, Dimension, Expr, Extent, Var
from foveal.ir.index import as_index, exact_quotient, factors_of, split, weighted_sum
from foveal.ir.shapes.dim import Dim
from foveal.ir.traverse import resolve, substitute

Range: TypeAlias = tuple[int, int]

Guard: TypeAlias = tuple[str, Expr]
"""It holds if 0 is "le", "eq" or "ne" the expression."""


class Unknown(Dimension):
    """A variable of a `ShapeSpace`: one of the call's dimensions, or a function of earlier ones.

    Formulas are polynomials. So each quotient, remainder, minimum and maximum is a new unknown.
    """

    __slots__ = ("example", "origin", "space")
    space: ShapeSpace
    origin: int | tuple[str, Expr, Expr]
    """Its position among the dimensions, or one of the `OPERATIONS` and its operands."""
    example: int

    def __new__(
        cls, space: ShapeSpace, origin: Any, bounds: Range, example: int, hint: int
    ) -> Self:
        node = super().__new__(cls, bounds, hint)
        node.space, node.origin, node.example = space, origin, example
        return node

    def as_size(self, formula: Expr) -> int:
        return self.space.dim(formula)


class ShapeSpace:
    """Answers questions about sizes from their example values, and records each as a guard.

    A guard narrows an unknown's range, or eliminates it, so that later questions may need none.
    """

    def __init__(self) -> None:
        self.dimensions: list[int] = []
        """Those of the call that is traced."""
        self.guards: dict[Guard, None] = {}
        self.memo: dict[Hashable, Any] = {}
        """For what is worked out from its formulas, and is of no use to another trace."""
        self._symbols: list[Symbol | None] = []
        self._unknowns: dict[Hashable, Unknown] = {}
        self._ranges: dict[Expr, Range] = {}
        self._solved: dict[Var, Expr] = {}
        self._lock = threading.RLock()

    def add(self, dimensions: Dimensions, symbols: Symbols = ()) -> list[int]:
        """The sizes for further dimensions. Without `symbols`, they are fixed."""
        self.dimensions += dimensions
        self._symbols += symbols or [None] * len(dimensions)
        sizes = []
        for position in range(len(self.dimensions) - len(dimensions), len(self.dimensions)):
            value, symbol = self.dimensions[position], self._symbols[position]
            if symbol and symbol.leader == position:
                self._create(position, (0, LARGEST_EXTENT), value, symbol.hint)
            sizes.append(self.dim(self._unknowns[symbol.leader]) if symbol else value)
        return sizes

    @property
    def is_symbolic(self) -> bool:
        return any(self._symbols)

    @property
    def symbols(self) -> Symbols:
        """As they were given."""
        return self._symbols

    @property
    def needed_symbols(self) -> Symbols:
        """Without those that guards have fixed, or have found equal to others."""
        leaders: dict[Expr, Symbol] = {}
        needed: list[Symbol | None] = []
        for symbol in self._symbols:
            formula = self.normalised(self._unknowns[symbol.leader]) if symbol else as_index(0)
            needed.append(leaders.setdefault(formula, symbol) if symbol and formula.free else None)
        return needed

    def checkpoint(self) -> Callable[[], AbstractContextManager[None]]:
        """For a trace that branches: within its result, the space is again what it is now."""
        saved = {name: held.copy() for name, held in vars(self).items() if held is not self._lock}

        @contextmanager
        def resumed() -> Iterator[None]:
            with delaying_forks(), self._lock:
                vars(self).update({name: held.copy() for name, held in saved.items()})
                yield

        return resumed

    def _create(self, origin: Any, bounds: Range, example: int, hint: int) -> Unknown:
        unknown = self._unknowns[origin] = Unknown(self, origin, bounds, example, hint)
        self._ranges[unknown] = bounds
        return unknown

    def normalised(self, formula: Expr) -> Expr:
        """In terms of the unknowns that no guard has eliminated."""
        if self._solved and not self._solved.keys().isdisjoint(formula.free):
            return substitute(
                formula, {v: self._solved[v] for v in formula.free if v in self._solved}
            )
        return formula

    def dim(self, formula: Expr) -> int:
        formula = self.normalised(formula)
        return int(formula.value) if isinstance(formula, Const) else Dim(self, formula)

    @staticmethod
    def example_of(formula: Extent) -> int:
        free = formula.free if isinstance(formula, Expr) else ()
        return resolve(formula, {v: v.example for v in free if isinstance(v, Unknown)})

    def bounds_of(self, formula: Expr, ranges: Mapping[Expr, Range] | None = None) -> Range:
        ranges = ranges or self._ranges
        terms, low = split(formula)
        high = low
        for term, weight in terms.items():
            ends = [weight]
            for factor in factors_of(term):
                limits = ranges.get(factor) or tuple(map(int, factor.bounds))
                ends = [end * limit for end in (min(ends), max(ends)) for limit in limits]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def derived(self, operation: str, left: Expr, right: Expr) -> int:
        """The size that one of the `OPERATIONS` gives, where that is no polynomial."""
        if (unknown := self._unknowns.get(origin := (operation, left, right))) is None:
            compute, operands = OPERATIONS[operation], (left, right)
            bounds = _bounds_of(operation, *map(self.bounds_of, operands))
            if bounds[0] == bounds[1]:
                return bounds[0]
            hints = {v: v.usual for each in operands for v in each.free if isinstance(v, Unknown)}
            hint = compute(*(resolve(each, hints) for each in operands))  # type: ignore[arg-type]
            unknown = self._create(origin, bounds, compute(*map(self.example_of, operands)), hint)
        return self.dim(unknown)

    def quotient(self, dividend: Expr, divisor: Expr) -> int:
        """Rounded down, as in Python."""
        whole, rest, divisor, _ = self._divided(dividend, divisor)
        return self.dim(whole) + self.derived("floordiv", rest, divisor)

    def remainder(self, dividend: Expr, divisor: Expr) -> int:
        _, rest, divisor, common = self._divided(dividend, divisor)
        return common * self.derived("mod", rest, divisor) + split(dividend)[1] % common

    def _divided(self, dividend: Expr, divisor: Expr) -> tuple[Expr, Expr, Expr, int]:
        """A part of the quotient, the fraction that is left, and what that was reduced by."""
        if self.is_zero(divisor):
            raise ZeroDivisionError("integer division or modulo by zero")
        if (whole := exact_quotient(dividend, divisor)) is not None:
            return whole, as_index(0), as_index(1), 1
        if not isinstance(divisor, Const) or divisor.value < 0:
            return as_index(0), dividend, divisor, 1
        (terms, offset), step = split(dividend), int(divisor.value)
        multiples = ((term, w // step) for term, w in terms.items() if not w % step)
        others = {term: weight for term, weight in terms.items() if weight % step}
        common = math.gcd(step, *others.values())
        rest = weighted_sum(((t, w // common) for t, w in others.items()), offset % step // common)
        return weighted_sum(multiples, offset // step), rest, as_index(step // common), common

    def is_natural(self, formula: Expr) -> bool:
        """Whether it is at least zero."""
        low, high = self.bounds_of(formula)
        if low >= 0 or high < 0:
            return low >= 0
        answer = self.example_of(formula) >= 0
        self._require_natural(formula if answer else -1 - formula)
        return answer

    def is_zero(self, formula: Expr) -> bool:
        low, high = self.bounds_of(formula)
        if low > 0 or high < 0 or low == high:
            return low == high == 0
        if answer := self.example_of(formula) == 0:
            self._guard("eq", formula)
            self._eliminate(formula)
        elif low == 0 or high == 0:
            self._require_natural((formula if low == 0 else -formula) - 1)
        else:
            self._guard("ne", formula)
        return answer

    def fix(self, formula: Expr) -> int:
        """Its example value, which it then has in every call."""
        for unknown in sorted(formula.free, key=lambda each: each.serial):
            self.is_zero(self.normalised(unknown) - self.example_of(unknown))
        return self.example_of(formula)

    def _guard(self, relation: str, formula: Expr) -> None:
        self.guards[relation, formula] = None

    def essential_guards(self) -> list[Guard]:
        """Without the upper limits that others imply. Each tensor has some, on its size."""
        limits = {guard: shares for guard in self.guards if (shares := _shares_of_limit(*guard))}
        kept: dict[Guard, Mapping[Expr, Fraction]] = {}
        for guard, shares in sorted(limits.items(), key=lambda item: -sum(item[1].values())):
            if not any(
                all(other.get(t, 0) >= s for t, s in shares.items()) for other in kept.values()
            ):
                kept[guard] = shares
        return [guard for guard in self.guards if guard in kept or guard not in limits]

    def ranges_given(self, positive: Iterable[Expr]) -> dict[Expr, Range]:
        """The range of each unknown in those calls in which these formulas are positive."""
        ranges = self._ranges.copy()
        for formula in positive:
            for unknown, least, most in self._implied_by(self.normalised(formula) - 1):
                low, high = ranges[unknown]
                ranges[unknown] = int(min(max(low, least), high)), int(max(min(high, most), low))
        return ranges

    def require_positive(self, extents: Iterable[Expr], given: Sequence[Expr]) -> None:
        """Guards that each extent is positive wherever those `given` are, or is always zero."""
        for extent in sorted(extents, key=lambda each: each.serial):
            extent, known = self.normalised(extent), list(map(self.normalised, given))
            if self.bounds_of(extent)[0] > 0 or extent in known:
                continue
            if self.bounds_of(extent, self.ranges_given(known))[0] <= 0:
                self.is_zero(extent)

    def _require_natural(self, formula: Expr) -> None:
        self._guard("le", formula)
        for unknown, least, most in list(self._implied_by(formula)):
            self._narrow(unknown, least, most)

    def _implied_by(self, natural: Expr) -> Iterator[tuple[Expr, float, float]]:
        """Limits of unknowns that follow from a formula being at least zero."""
        terms, offset = split(natural)
        if len(terms) != 1:
            return
        ((term, weight),) = terms.items()
        least = -(offset // weight) if weight > 0 else -math.inf
        if isinstance(term, Unknown):
            yield term, least, math.inf if weight > 0 else offset // -weight
        elif least > 0 and all(self._ranges.get(f, (-1,))[0] >= 0 for f in factors_of(term)):
            yield from ((factor, 1, math.inf) for factor in factors_of(term))

    def _narrow(self, term: Expr, least: float, most: float) -> None:
        if isinstance(term, Unknown) and term not in self._solved:
            low, high = self._ranges[term]
            low, high = self._ranges[term] = int(max(low, least)), int(min(high, most))
            if low == high:
                self._solve(term, as_index(low))

    def _eliminate(self, formula: Expr) -> None:
        """Solves `formula == 0` for the newest unknown that it can."""
        terms, _ = split(formula := _without_common_factor(formula))
        for term in sorted(terms, key=lambda each: -each.serial):
            if isinstance(term, Unknown) and abs(terms[term]) == 1:
                value = term - formula * terms[term]
                if term not in value.free:
                    self._solve(term, value)
                    return

    def _solve(self, unknown: Unknown, value: Expr) -> None:
        self._solved = {v: substitute(old, {unknown: value}) for v, old in self._solved.items()}
        self._solved[unknown] = value
        self._narrow(value, *self._ranges[unknown])
        for origin, other in list(self._unknowns.items()):
            is_open = isinstance(origin, tuple) and other not in self._solved
            if is_open and not any(self.normalised(each).free for each in origin[1:]):  # type: ignore[index]
                self._solve(other, as_index(other.example))


def _shares_of_limit(relation: str, formula: Expr) -> dict[Expr, Fraction]:
    """For an upper limit on a sum of natural terms, how much of it one of each takes up."""
    terms, limit = split(formula)
    is_limit = all(weight < 0 <= term.bounds[0] for term, weight in terms.items())
    if relation != "le" or limit <= 0 or not is_limit:
        return {}
    return {term: Fraction(-weight, limit) for term, weight in terms.items()}


def _without_common_factor(formula: Expr) -> Expr:
    terms, offset = split(formula)
    common = math.gcd(offset, *terms.values())
    return weighted_sum(((term, w // common) for term, w in terms.items()), offset // common)


def _bounds_of(operation: str, left: Range, right: Range) -> Range:
    if operation in ("min", "max"):
        low, high = map(OPERATIONS[operation], left, right)
        return low, high
    if right[0] < 0:
        largest = max(map(abs, (*left, *right)))
        return -largest, largest
    divisors = max(right[0], 1), right[1]
    if operation == "mod":
        return 0, min(right[1] - 1, left[1]) if left[0] >= 0 else right[1] - 1
    corners = [dividend // divisor for dividend in left for divisor in divisors]
    return min(corners), max(corners)
