"""What a reshape does to each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from foveal.ir.index import as_index
from foveal.ir.shapes import certainly_equal
from foveal.ir.traverse import resolve

_LARGE = 2**16


def matching_runs(before: Sequence[int], after: Sequence[int]) -> list[tuple[range, range]]:
    """Cuts two shapes of one size into the shortest runs of axes that hold the same elements.

    There are none for a scalar or an empty tensor. Symbolic runs are cut only where they match.
    """
    if not before or not after or any(certainly_equal(extent, 0) for extent in before):
        return []
    cuts = [(0, 0)]
    i = j = 1
    while i < len(before) and j < len(after):
        left, right = math.prod(before[:i]), math.prod(after[:j])
        if is_cut := certainly_equal(left, right):
            cuts.append((i, j))
        is_behind = _generic(left) < _generic(right)
        i, j = i + (is_cut or is_behind), j + (is_cut or not is_behind)
    ends = [*cuts[1:], (len(before), len(after))]
    return [(range(a, b), range(c, d)) for (a, c), (b, d) in zip(cuts, ends, strict=True)]


def _generic(size: int) -> int:
    """A size with every unknown large, so that a product exceeds each of its factors."""
    formula = as_index(size)
    return resolve(formula, dict.fromkeys(formula.free, _LARGE))
