"""Index arithmetic: linear sums in a canonical form, and division that uses their ranges."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from foveal.core.dtypes import INDEX
from foveal.core.symbols import SymbolicInteger
from foveal.ir.expr import Axis, Const, Expr, Extent, Linear, Op


def as_index(value: Extent) -> Expr:
    """A number or size as an expression, which is a constant if it has only one possible value."""
    if isinstance(value, SymbolicInteger):
        value = value.formula
    elif not isinstance(value, Expr):
        return Const(int(value), INDEX)
    low, high = value.bounds
    return Const(low, INDEX) if low == high else value


def as_extent(value: Extent) -> Extent:
    """A constant as a plain number. Anything else is returned as it is."""
    return int(value.value) if isinstance(value, Const) else value


def as_size(extent: Extent) -> Extent:
    """An extent in the form that shapes hold, where a formula over dimensions is a `Dim`."""
    if not isinstance(extent, Expr):
        return extent
    if isinstance(extent, Const):
        return int(extent.value)
    if not extent.free or any(isinstance(each, Axis) for each in extent.free):
        return extent
    return next(iter(extent.free)).as_size(extent)


def split(index: Expr) -> tuple[dict[Expr, int], int]:
    """An index as the weight of each term and a constant: `2*i + 3` gives `({i: 2}, 3)`."""
    if isinstance(index, Linear):
        return dict(zip(index.args, index.weights, strict=True)), index.offset
    if index.bounds[0] == index.bounds[1]:
        return {}, int(index.bounds[0])
    return {index: 1}, 0


def weighted_sum(parts: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """The canonical form of `offset` plus each part times its weight."""
    terms: dict[Expr, int] = {}
    for part, factor in parts:
        if isinstance(part, Linear):
            offset += factor * part.offset
            for term, weight in zip(part.args, part.weights, strict=True):
                terms[term] = terms.get(term, 0) + factor * weight
        elif part.bounds[0] == part.bounds[1]:
            offset += factor * int(part.bounds[0])
        else:
            terms[part] = terms.get(part, 0) + factor
    rejoined = _rejoin_quotient_and_remainder(terms)
    if rejoined:
        return weighted_sum(rejoined, offset)
    ranked = [(-abs(w), term.serial, term, w) for term, w in terms.items() if w]
    ranked.sort()
    if not ranked:
        return Const(offset, INDEX)
    _, _, args, weights = zip(*ranked, strict=True)
    return _canonical_sum(args, weights, offset)


def _canonical_sum(args: tuple[Expr, ...], weights: tuple[int, ...], offset: int) -> Expr:
    """A sum of terms that are already simplified and in order."""
    if offset == 0 and weights == (1,):
        return args[0]
    return Linear(args, weights, offset) if args else Const(offset, INDEX)


def without_constant(index: Expr) -> Expr:
    """A sum less its constant. Any other index is returned as it is."""
    if type(index) is Linear and index.offset:
        return _canonical_sum(index.args, index.weights, 0)
    return index


def without_term(index: Linear, place: int) -> Expr:
    """A sum less its term number `place`."""
    args, weights = list(index.args), list(index.weights)
    del args[place], weights[place]
    return _canonical_sum(tuple(args), tuple(weights), index.offset)


def _rejoin_quotient_and_remainder(terms: dict[Expr, int]) -> list[tuple[Expr, int]] | None:
    """Turns n * (x // n) + x % n back into x, which is what makes a reshape free."""
    for term, weight in terms.items():
        if type(term) is not Op or term.name not in ("rem", "mul") or not weight:
            continue
        if parts := division_parts(term, "rem"):
            whole, divisor = parts
            high_terms, high_offset = split(quotient(whole, divisor))
            scale = weight * divisor
            if all(terms.get(high) == scale * share for high, share in high_terms.items()):
                others = [(t, w) for t, w in terms.items() if t is not term and t not in high_terms]
                return [*others, (whole, weight), (Const(high_offset, INDEX), -scale)]
        elif rejoined := _rejoin_across_run_time_divisor(terms, term):
            return rejoined
    return None


def _rejoin_across_run_time_divisor(
    terms: dict[Expr, int], term: Expr
) -> list[tuple[Expr, int]] | None:
    """Turns n * (x // n) + x % n into x where `n` is a variable, even times further extents."""
    for low in (factors := factors_of(term)):
        if isinstance(low, Op) and low.name == "rem" and not isinstance(low.args[1], Const):
            whole, divisor = low.args
            others = factors.copy()
            others.remove(low)
            scale = _monomial(others) if others else as_index(1)
            high, _ = split(product(product(scale, divisor), Op("div", low.args, INDEX)))
            if all(terms.get(each) == terms[term] * share for each, share in high.items()):
                rest = [(t, w) for t, w in terms.items() if t is not term and t not in high]
                return [*rest, (product(scale, whole), terms[term])]
    return None


def division_parts(index: Expr, name: str) -> tuple[Expr, int] | None:
    """The operands, if `index` is the "div" or "rem" of a natural number by a constant."""
    if isinstance(index, Op) and index.name == name:
        dividend, divisor = index.args
        if isinstance(divisor, Const) and divisor.value > 0 and dividend.bounds[0] >= 0:
            return dividend, int(divisor.value)
    return None


def product(left: Expr, right: Expr) -> Expr:
    """`left * right`, distributed so that a run-time pitch times `y + 1` is a plain sum."""
    (left_terms, left_offset), (right_terms, right_offset) = split(left), split(right)
    parts = [(term, weight * right_offset) for term, weight in left_terms.items()]
    parts += [(term, weight * left_offset) for term, weight in right_terms.items()]
    parts += [
        (_monomial([*factors_of(a), *factors_of(b)]), a_weight * b_weight)
        for a, a_weight in left_terms.items()
        for b, b_weight in right_terms.items()
    ]
    return weighted_sum(parts, left_offset * right_offset)


def factors_of(term: Expr) -> list[Expr]:
    """The factors of a product, or else the term alone."""
    is_product = isinstance(term, Op) and term.name == "mul"
    return [factor for arg in term.args for factor in factors_of(arg)] if is_product else [term]


def _monomial(factors: list[Expr]) -> Expr:
    """The product of the factors, oldest first.

    Equal products are then one node, and the part that is made of extents is loop-invariant.
    """
    factors.sort(key=lambda factor: factor.serial)
    return functools.reduce(lambda a, b: Op("mul", (a, b), INDEX), factors)


def _peel_multiples(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    """Writes `index` as `divisor * whole + rest`, with the least `rest` in [0, divisor)."""
    terms, offset = split(index)
    rest = weighted_sum(((t, w) for t, w in terms.items() if w % divisor), offset)
    carried = int(rest.bounds[0]) // divisor
    whole = weighted_sum(((t, w // divisor) for t, w in terms.items() if not w % divisor), carried)
    return whole, weighted_sum([(rest, 1)], -carried * divisor)


def _common_step(index: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """Writes `index` as `step * coarse + fine`, where fine < step and step divides `divisor`."""
    for step in sorted({math.gcd(w, divisor) for w in split(index)[0].values()}, reverse=True):
        if step > 1:
            coarse, fine = _peel_multiples(index, step)
            if fine.bounds[1] < step:
                return step, coarse, fine
    return None


@functools.lru_cache(maxsize=64)
def quotient(index: Expr, divisor: int) -> Expr:
    """`index // divisor`, for a positive divisor."""
    if divisor == 1:
        return as_index(index)
    whole, rest = _peel_multiples(index, divisor)
    if rest.bounds[1] < divisor:
        return whole
    if stepped := _common_step(rest, divisor):
        part = quotient(stepped[1], divisor // stepped[0])
    elif nested := division_parts(rest, "div"):
        part = quotient(nested[0], nested[1] * divisor)
    else:
        part = Op("div", (rest, Const(divisor, INDEX)), INDEX)
    return weighted_sum([(whole, 1), (part, 1)])


def remainder(index: Expr, divisor: int) -> Expr:
    """`index % divisor`, for a positive divisor."""
    _, rest = _peel_multiples(index, divisor)
    if rest.bounds[1] < divisor:
        return rest
    if stepped := _common_step(rest, divisor):
        step, coarse, fine = stepped
        return weighted_sum([(remainder(coarse, divisor // step), step), (fine, 1)])
    return Op("rem", (rest, Const(divisor, INDEX)), INDEX)


def _polynomial_division(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Writes `dividend` as `whole * divisor + rest`, by long division on the leading term."""
    terms, constant = split(divisor)
    leading = max(terms, key=_rank_of, default=None)
    wanted, weight = (
        (factors_of(leading), terms[leading]) if leading is not None else ([], constant)
    )
    whole, rest = as_index(0), dividend
    while True:
        own, offset = split(rest)
        monomials = [(factors_of(each), own[each]) for each in sorted(own, key=_rank_of)[::-1]]
        for factors, share in [*monomials, ([], offset)]:
            left = Counter(factors)
            left.subtract(wanted)
            if share and not share % weight and min(left.values(), default=0) >= 0:
                others = [*left.elements()]
                part = (_monomial(others) if others else as_index(1)) * (share // weight)
                whole, rest = whole + part, rest - product(part, divisor)
                break
        else:
            return whole, rest


def _rank_of(term: Expr) -> tuple[int, list[int]]:
    """A sort key that orders products by degree, and then by their newest factors."""
    factors = factors_of(term)
    return len(factors), sorted((each.serial for each in factors), reverse=True)


def exact_quotient(dividend: Expr, divisor: Expr) -> Expr | None:
    """`dividend / divisor` as a polynomial, if there is no remainder. The divisor is not zero."""
    whole, rest = _polynomial_division(dividend, divisor)
    return whole if rest.bounds == (0, 0) else None


def _largest(index: Expr) -> Expr:
    """An upper bound of `index`, in terms of run-time extents where its range depends on those."""
    terms, offset = split(index)
    parts = []
    for term, weight in terms.items():
        factors = factors_of(term)
        if weight > 0 and all(each.bounds[0] >= 0 for each in factors):
            parts.append((functools.reduce(product, map(_largest_factor, factors)), weight))
        else:
            parts.append((as_index(int(term.bounds[weight > 0])), weight))
    return weighted_sum(parts, offset)


def _largest_factor(factor: Expr) -> Expr:
    if isinstance(factor, Axis):
        return as_index(factor.extent) - 1
    if isinstance(factor, Op) and factor.name == "rem":
        return factor.args[1] - 1
    if isinstance(factor, Op) and factor.name == "div":
        count = exact_quotient(_largest(factor.args[0]) + 1, factor.args[1])
        return factor if count is None else count - 1
    return factor


def divided_at_run_time(index: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """The quotient and remainder of a position by an extent that is not known, nor zero."""
    whole, rest = _polynomial_division(index, divisor)
    if rest.bounds[0] < 0:
        whole, rest = as_index(0), index
    if rest.bounds[0] >= 0 and (divisor - 1 - _largest(rest)).bounds[0] >= 0:
        return whole, rest
    return whole + Op("div", (rest, divisor), INDEX), Op("rem", (rest, divisor), INDEX)


def stride(index: Expr, along: Expr) -> int | None:
    """How far `index` moves when the variable `along` moves by one, if that is constant."""
    terms = split(index)[0]
    if any(term is not along and along in term.free for term in terms):
        return None
    return terms.get(along, 0)


def is_within(index: Expr, extent: Expr) -> bool:
    """Whether `index` is certain to lie in [0, extent)."""
    if isinstance(index, Axis) and index.extent is extent:
        return True
    return index.bounds[0] >= 0 and index.bounds[1] < extent.bounds[0]


def is_multiple(index: Expr, divisor: int) -> bool:
    """Whether `index` is certain to be a multiple of `divisor`."""
    terms, offset = split(index)
    others = (term for term, weight in terms.items() if weight % divisor)
    return not offset % divisor and all(
        isinstance(term, Op)
        and term.name in ("min", "max")
        and all(is_multiple(arg, divisor) for arg in term.args)
        for term in others
    )


def ravel(indices: Sequence[Extent], shape: Sequence[Extent]) -> Expr:
    """The row-major offset of a position."""
    offset = as_index(0)
    for index, extent in zip(indices, shape, strict=True):
        offset = offset * extent + index
    return offset


def unravel(offset: Expr, shape: Sequence[Extent]) -> tuple[Expr, ...]:
    """The position at a row-major offset."""
    indices = []
    for extent in reversed(shape[1:]):
        indices.append(offset % extent)
        offset = offset // extent
    return (offset, *reversed(indices)) if shape else ()


def volume(extents: Iterable[Extent]) -> Extent:
    """The product of the extents."""
    total: Extent = 1
    for extent in extents:
        total = total * extent
    return as_extent(total)


class UnknownExtentError(TypeError):
    """An extent is needed at compile time, but is known only at run time."""


def known(extent: Extent) -> int:
    """An extent as a number at compile time. A symbolic dimension is guarded to keep its value."""
    size = as_size(extent)
    if not isinstance(size, Expr):
        return int(size)
    raise UnknownExtentError(f"the extent {extent} is known only at run time")
