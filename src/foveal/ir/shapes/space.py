"""The symbols of one trace, and the guards under which that trace holds."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from foveal.core.forks import delaying_forks
from foveal.core.shape_functions import Dimensions
from foveal.core.symbols import LARGEST_EXTENT, Symbol, Symbols
from foveal.ir.expr import Const, Expr, Extent
from foveal.ir.index import as_index, exact_quotient, split, weighted_sum
from foveal.ir.shapes.dim import Dim
from foveal.ir.shapes.facts import Facts
from foveal.ir.shapes.guards import Guard, Relation
from foveal.ir.shapes.unknown import Derivation, Range, Unknown, unknowns_of
from foveal.ir.traverse import resolve


class ShapeSpace:
    """The symbols and guards of one trace, like `torch.compile`'s `ShapeEnv`.

    It answers questions about sizes from their example values, and records each answer as a guard.
    A guard narrows an unknown's range, or eliminates it, so that later questions may need none.
    """

    def __init__(self) -> None:
        self.dimensions: list[int] = []
        """The dimensions of the call that is traced."""
        self.guards: dict[Guard, None] = {}
        """The guards, in the order in which they were recorded."""
        self.memo: dict[Hashable, Any] = {}
        """A cache for results that rely on the guards. A checkpoint restores it with them."""
        self._symbols: list[Symbol | None] = []
        self._unknowns: dict[int | Derivation, Unknown] = {}
        self._facts = Facts()
        self._lock = threading.RLock()

    def add(self, dimensions: Dimensions, symbols: Symbols = ()) -> list[int]:
        """Appends dimensions, and returns a size for each. Without `symbols`, they are fixed."""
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
        """The symbol of each dimension, as it was given."""
        return self._symbols

    @property
    def needed_symbols(self) -> Symbols:
        """The symbols, less those that guards have fixed or have found equal to others."""
        leaders: dict[Expr, Symbol] = {}
        needed: list[Symbol | None] = []
        for symbol in self._symbols:
            formula = self.normalised(self._unknowns[symbol.leader]) if symbol else as_index(0)
            needed.append(leaders.setdefault(formula, symbol) if symbol and formula.free else None)
        return needed

    def checkpoint(self) -> Callable[[], AbstractContextManager[None]]:
        """Returns a context manager that locks the space and rolls it back to its present state.

        Each branch of a trace starts with one, so that it relies on no guard of another branch.
        """
        saved = {name: held.copy() for name, held in vars(self).items() if held is not self._lock}

        @contextmanager
        def resumed() -> Iterator[None]:
            with delaying_forks(), self._lock:
                vars(self).update({name: held.copy() for name, held in saved.items()})
                yield

        return resumed

    def _create(self, origin: int | Derivation, bounds: Range, example: int, hint: int) -> Unknown:
        unknown = self._unknowns[origin] = Unknown(self, origin, bounds, example, hint)
        self._facts.ranges[unknown] = bounds
        return unknown

    def normalised(self, formula: Expr) -> Expr:
        """The formula in terms of the unknowns that no guard has eliminated."""
        return self._facts.normalised(formula)

    def dim(self, formula: Expr) -> int:
        """The size with this formula: a plain number if that is constant, or else a `Dim`."""
        formula = self.normalised(formula)
        return int(formula.value) if isinstance(formula, Const) else Dim(self, formula)

    @staticmethod
    def example_of(formula: Extent) -> int:
        """The value of a formula in the call that is traced. This records no guard."""
        free = formula.free if isinstance(formula, Expr) else ()
        return resolve(formula, {v: v.example for v in free if isinstance(v, Unknown)})

    def bounds_of(self, formula: Expr) -> Range:
        """A range that holds the formula's value in every call that passes the guards."""
        return self._facts.range_of(formula)

    def derived(self, operation: str, left: Expr, right: Expr) -> int:
        """The size that a `Derivation` gives. Equal ones share an unknown."""
        if (unknown := self._unknowns.get(origin := Derivation(operation, left, right))) is None:
            bounds = self._facts.range_of_derived(origin)
            if bounds[0] == bounds[1]:
                return bounds[0]
            example = origin.value_for(self.example_of(left), self.example_of(right))
            hint = origin.value_for(_hint_of(left), _hint_of(right))
            unknown = self._create(origin, bounds, example, hint)
        return self.dim(unknown)

    def quotient(self, dividend: Expr, divisor: Expr) -> int:
        """Python's `dividend // divisor`."""
        whole, rest, divisor, _ = self._divided(dividend, divisor)
        return self.dim(whole) + self.derived("floordiv", rest, divisor)

    def remainder(self, dividend: Expr, divisor: Expr) -> int:
        """Python's `dividend % divisor`."""
        _, rest, divisor, common = self._divided(dividend, divisor)
        return common * self.derived("mod", rest, divisor) + split(dividend)[1] % common

    def _divided(self, dividend: Expr, divisor: Expr) -> tuple[Expr, Expr, Expr, int]:
        """The polynomial part of a quotient, the fraction left over, and the factor cancelled."""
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

    def is_nonnegative(self, formula: Expr) -> bool:
        """Whether `formula >= 0`. Unless its range decides that, the answer is guarded."""
        low, high = self.bounds_of(formula)
        if low >= 0 or high < 0:
            return low >= 0
        answer = self.example_of(formula) >= 0
        self._guard("le", formula if answer else -1 - formula)
        return answer

    def is_zero(self, formula: Expr) -> bool:
        """Whether `formula == 0`. Unless its range decides that, the answer is guarded."""
        low, high = self.bounds_of(formula)
        if low > 0 or high < 0 or low == high:
            return low == high == 0
        if answer := self.example_of(formula) == 0:
            self._guard("eq", formula)
        elif low == 0 or high == 0:
            self._guard("le", (formula if low == 0 else -formula) - 1)
        else:
            self._guard("ne", formula)
        return answer

    def fix(self, formula: Expr) -> int:
        """Guards that each unknown in a formula has its example value, and returns the result."""
        for unknown in unknowns_of(formula):
            self.is_zero(self.normalised(unknown) - unknown.example)
        return self.example_of(formula)

    def _guard(self, relation: Relation, formula: Expr) -> None:
        self.guards[Guard(relation, formula)] = None
        if relation == "le":
            self._facts.assume_nonnegative(formula)
        elif relation == "eq":
            self._facts.assume_zero(formula)

    def ranges_given(self, positive: Iterable[Expr]) -> Mapping[Expr, Range]:
        """A range for each unknown in those calls in which these formulas are positive.

        No range is a single value. That would be folded into the formulas, and hide when they are
        0.
        """
        ranges = self._facts_given(positive).ranges
        return {unknown: (low, max(high, low + 1)) for unknown, (low, high) in ranges.items()}

    def _facts_given(self, positive: Iterable[Expr]) -> Facts:
        facts = self._facts.copy()
        for formula in positive:
            facts.assume_nonnegative(facts.normalised(formula) - 1)
        return facts

    def require_positive(self, extents: Iterable[Expr], given: Sequence[Expr]) -> None:
        """Guards that each extent is positive wherever those `given` are, or else fixes it at 0."""
        for extent in sorted(extents, key=lambda each: each.serial):
            extent = self.normalised(extent)
            if self.bounds_of(extent)[0] > 0 or extent in map(self.normalised, given):
                continue
            if self._facts_given(given).range_of(extent)[0] <= 0 and self.is_zero(extent):
                for factor in (each for each in unknowns_of(extent) if not each.example):
                    self.fix(self.normalised(factor))
                self.fix(self.normalised(extent))


def _hint_of(formula: Expr) -> int:
    return resolve(formula, {each: each.hint for each in unknowns_of(formula)})
