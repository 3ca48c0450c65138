"""Guards: the conditions on a call's dimensions under which a trace holds."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

from foveal.ir.expr import Expr
from foveal.ir.index import split, weighted_sum
from foveal.ir.shapes.unknown import Unknown

Relation: TypeAlias = Literal["le", "eq", "ne"]


class Guard(NamedTuple):
    """The condition `0 <= formula`, `0 == formula` or `0 != formula`."""

    relation: Relation
    formula: Expr

    def sides(self) -> tuple[Expr, Expr]:
        """The operands of the same condition, written so as to take the least arithmetic."""
        terms, offset = split(self.formula)
        common = (self.relation == "le" and math.gcd(*terms.values())) or 1
        offset //= common
        left = ((term, -weight // common) for term, weight in terms.items() if weight < 0)
        right = ((term, weight // common) for term, weight in terms.items() if weight > 0)
        return weighted_sum(left, max(-offset, 0)), weighted_sum(right, max(offset, 0))


def without_implied(guards: Collection[Guard]) -> list[Guard]:
    """The guards, less the upper limits that others imply. Each tensor's size adds such limits."""
    limits = {guard: shares for guard in guards if (shares := _shares_of_limit(guard))}
    kept: dict[Guard, Mapping[Expr, Fraction]] = {}
    for guard, shares in sorted(limits.items(), key=lambda item: -sum(item[1].values())):
        if not any(_implies(other, shares) for other in kept.values()):
            kept[guard] = shares
    return [guard for guard in guards if guard in kept or guard not in limits]


def _shares_of_limit(guard: Guard) -> dict[Expr, Fraction]:
    """For an upper limit on a sum of non-negative terms, each term's weight over the limit."""
    terms, limit = split(guard.formula)
    is_limit = all(weight < 0 <= term.bounds[0] for term, weight in terms.items())
    if guard.relation != "le" or limit <= 0 or not is_limit:
        return {}
    return {term: Fraction(-weight, limit) for term, weight in terms.items()}


def _implies(tighter: Mapping[Expr, Fraction], looser: Mapping[Expr, Fraction]) -> bool:
    # A limit on a lone unknown may be the reason why another term is not negative.
    if len(looser) == 1 < len(tighter) and isinstance(next(iter(looser)), Unknown):
        return False
    return all(tighter.get(term, 0) >= share for term, share in looser.items())
