"""Sorting and selecting with networks of minima and maxima.

Only what a result reads is ever computed, so a network needs no pruning of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from foveal.ir.arithmetic import maximum, minimum
from foveal.ir.expr import Expr


def least(values: Sequence[Expr]) -> Expr:
    return functools.reduce(minimum, values)


def greatest(values: Sequence[Expr]) -> Expr:
    return functools.reduce(maximum, values)


def _merged(left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
    """Batcher's odd-even merge of two ascending lists, of any lengths."""
    if not left or not right:
        return [*left, *right]
    if len(left) == len(right) == 1:
        return [minimum(left[0], right[0]), maximum(left[0], right[0])]
    first, *evens = _merged(left[::2], right[::2])
    odds = _merged(left[1::2], right[1::2])
    paired = [each for a, b in zip(odds, evens, strict=False) for each in _merged([a], [b])]
    *others, _ = first, *paired, *odds[len(evens) :], *evens[len(odds) :]
    # Taken directly, the greatest costs the same and depends on less.
    return [*others, maximum(left[-1], right[-1])]


def ascending(values: Sequence[Expr]) -> list[Expr]:
    """The values in ascending order, by a merge network."""
    if len(values) <= 1:
        return list(values)
    half = len(values) // 2
    return _merged(ascending(values[:half]), ascending(values[half:]))


def ranked(runs: Sequence[Sequence[Expr]], rank: int) -> Expr:
    """The value with `rank` others below it, among ascending runs."""
    if len({len(run) for run in runs}) == 1:
        runs, rank = _candidates_of_grid(runs, rank)
    count = sum(map(len, runs))
    if rank in (0, count - 1):
        return greatest([run[-1] for run in runs]) if rank else least([run[0] for run in runs])
    while len(runs) > 2:
        shortest, second, *others = sorted(runs, key=len)
        runs = [*others, _merged(shortest, second)]
    left, right = runs if len(runs) == 2 else (runs[0], ())
    # The rank + 1 least values are the first few of one run and the rest from the other.
    splits = range(max(rank + 1 - len(right), 0), min(rank + 1, len(left)) + 1)
    return least([greatest([*left[:n][-1:], *right[: rank + 1 - n][-1:]]) for n in splits])


def _candidates_of_grid(
    columns: Sequence[Sequence[Expr]], rank: int
) -> tuple[list[list[Expr]], int]:
    """The values that can have this rank, as ascending runs, and the rank among them.

    Sorting the rows leaves the columns sorted. Each value is then at least the whole rectangle
    above and left of it, and at most the one below and right, which rules out two corners.
    """
    rows = [ascending(row) for row in zip(*columns, strict=True)]
    height, width = len(rows), len(columns)
    runs, ruled_out_below = [], 0
    for y, row in enumerate(rows):
        start = sum((height - y) * (width - x) > height * width - rank for x in range(width))
        stop = sum((y + 1) * (x + 1) <= rank + 1 for x in range(width))
        runs.append(row[start:stop])
        ruled_out_below += start
    return [run for run in runs if run], rank - ruled_out_below
