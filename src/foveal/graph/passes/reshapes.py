"""What a reshape does to each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence


def matching_runs(before: Sequence[int], after: Sequence[int]) -> list[tuple[range, range]]:
    """Cuts two shapes of one size into the shortest runs of axes that hold the same elements.

    There are none for a scalar or an empty tensor.
    """
    if not before or not after or 0 in before:
        return []
    cuts = [(0, 0)]
    i = j = 1
    while i < len(before) and j < len(after):
        left, right = math.prod(before[:i]), math.prod(after[:j])
        if left == right:
            cuts.append((i, j))
        i, j = i + (left <= right), j + (right <= left)
    ends = [*cuts[1:], (len(before), len(after))]
    return [(range(a, b), range(c, d)) for (a, c), (b, d) in zip(cuts, ends, strict=True)]
