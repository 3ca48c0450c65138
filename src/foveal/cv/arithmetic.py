"""Arithmetic, thresholds and tables on images."""

from __future__ import annotations

from typing import Any

import numpy as np

from foveal.core.dtypes import Array
from foveal.ops.cv import arithmetic as ops
from foveal.ops.cv.integers import LARGEST_EXACT_FLOAT32
from foveal.runtime.direct import Direct

__all__ = [
    "absdiff",
    "accumulate",
    "accumulate_squared",
    "accumulate_weighted",
    "add",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "convert_depth",
    "in_range",
    "lookup",
    "multiply",
    "subtract",
    "threshold",
]

_NUMBERS = (int, float, np.integer, np.floating)


class _TakingNumbers(Direct):
    """Any input may be numbers. They travel as float32, so that 100 and 99.5 share a kernel."""

    def _prepared(self, key: int | str, given: Any) -> Any:
        if key in self._plain_array_places:
            if isinstance(given, _NUMBERS):
                is_small = -LARGEST_EXACT_FLOAT32 <= given <= LARGEST_EXACT_FLOAT32
                return np.array(given, np.float32) if is_small else _packed(given)
            if isinstance(given, list | tuple) and all(isinstance(n, _NUMBERS) for n in given):
                return _packed(given)
        return super()._prepared(key, given)


def _packed(numbers: Any) -> Array:
    """As float32, unless that would change a whole number."""
    given = np.array(numbers)
    if given.dtype.kind == "O":
        given = np.array(np.clip(given, -1e300, 1e300), np.float64)
    with np.errstate(over="ignore"):
        rounded = given.astype(np.float32)
    return given if given.dtype.kind in "iu" and (rounded != given).any() else rounded


absdiff = _TakingNumbers(ops.absdiff)
add = _TakingNumbers(ops.add)
subtract = _TakingNumbers(ops.subtract)
multiply = _TakingNumbers(ops.multiply)
accumulate = Direct(ops.accumulate)
accumulate_weighted = _TakingNumbers(ops.accumulate_weighted)
accumulate_squared = Direct(ops.accumulate_squared)
bitwise_and = _TakingNumbers(ops.bitwise_and)
bitwise_or = _TakingNumbers(ops.bitwise_or)
bitwise_xor = _TakingNumbers(ops.bitwise_xor)
bitwise_not = Direct(ops.bitwise_not)
convert_depth = Direct(ops.convert_depth)
threshold = _TakingNumbers(ops.threshold)
in_range = _TakingNumbers(ops.in_range)
lookup = Direct(ops.lookup)
