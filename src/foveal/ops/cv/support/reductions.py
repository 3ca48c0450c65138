"""Reductions of whole images: along each row, and then over the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from foveal.core.dtypes import INT64, UINT32
from foveal.ir.arithmetic import cast
from foveal.ir.expr import Axis, Expr, Extent
from foveal.ir.index import as_index
from foveal.ir.tensor import reduce, reduce_over, stage
from foveal.ir.traverse import substitute
from foveal.ops.cv.support.pixels import pick
from foveal.ops.roles import Image

SHORTEST_NARROW_RUN = 2**12
"""The fewest integers that must be certain to fit 32 bits for a sum to use that type."""

Total: TypeAlias = Callable[..., Expr]
"""A function from the channel, if the image has a channel axis, to that channel's reduction."""


def _over_image(
    x: Image, kinds: Sequence[str], of_row: Callable[..., Sequence[Expr]]
) -> list[Total]:
    """A reduction of the image for each of `kinds`.

    `of_row(column, y, *channel)` reduces along the axis `column`, once for each kind. A row's
    results lie side by side in one stage, so that one pass over the image finds them all.
    """

    def element(y: Expr, *rest: Expr) -> Expr:
        *channel, which = rest
        return pick(which, of_row(Axis(x.shape[1], "k"), y, *channel))

    rows = stage((x.shape[0], *x.shape[2:], len(kinds)), element)

    def total(place: int, kind: str) -> Total:
        return lambda *channel: reduce(kind, x.shape[:1], lambda y: rows[y, *channel, place])

    return [total(*each) for each in enumerate(kinds)]


def extremes(x: Image, *kinds: str) -> list[Total]:
    """The "min" or "max" of the samples, or NaN if there is one."""

    def of_row(column: Axis, y: Expr, *channel: Expr) -> list[Expr]:
        return [reduce_over(kind, [column], x[y, column, *channel]) for kind in kinds]

    return _over_image(x, kinds, of_row)


def power_sums(x: Image, term: Callable[..., Expr], powers: Sequence[int]) -> list[Total]:
    """The sums of the first or second powers of `term(sample, *channel)`.

    An integer term is an int32 that holds 16 bits at most. Its sums are exact, in int64.
    """

    def of_row(column: Axis, y: Expr, *channel: Expr) -> list[Expr]:
        base = term(x[y, column, *channel], *channel)
        terms = [base if power == 1 else _square(base) for power in powers]
        if base.dtype.is_float:
            return [reduce_over("add", [column], each) for each in terms]
        return _exact_sums(column, terms)

    return _over_image(x, ["add"] * len(powers), of_row)


def _square(value: Expr) -> Expr:
    if not value.dtype.is_float and not value.dtype.holds(0, value.bounds[1] ** 2):
        value = cast(value, UINT32)
    return value * value


def _exact_sums(column: Axis, terms: Sequence[Expr]) -> list[Expr]:
    """The int64 sum of each term along a row, in runs too short to overflow 32 bits."""
    largest = max(abs(bound) for term in terms for bound in term.bounds)
    longest = 2**31 >> int(largest).bit_length()
    if longest < SHORTEST_NARROW_RUN:
        return [reduce_over("add", [column], cast(term, INT64)) for term in terms]

    def run_of(start: Extent, count: Extent) -> list[Expr]:
        step = Axis(count, "k")
        shifted = (substitute(term, {column: start + as_index(step)}) for term in terms)
        return [cast(reduce_over("add", [step], term), INT64) for term in shifted]

    run = Axis(column.extent // longest, "k")
    whole = run_of(as_index(run) * longest, longest)
    rest = run_of(run.extent * longest, column.extent % longest)
    return [reduce_over("add", [run], *pair) for pair in zip(whole, rest, strict=True)]
