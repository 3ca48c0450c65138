"""Arithmetic, thresholds and tables on images."""

from __future__ import annotations

from typing import Any

import numpy as np

from foveal.core.dtypes import LARGEST_EXACT_FLOAT32, Array
from foveal.ops.cv import arithmetic as ops
from foveal.runtime.api.direct import Direct, as_input

_NUMBERS = (int, float, np.integer, np.floating)


def _image_or_numbers(name: str, given: Any) -> Any:
    """An operand as an array. Numbers become float32, so that 100 and 99.5 share a kernel."""
    if isinstance(given, _NUMBERS):
        if -LARGEST_EXACT_FLOAT32 <= given <= LARGEST_EXACT_FLOAT32:
            rounded = np.array(given, np.float32)
            if (value := rounded.item()) == given or not value.is_integer():
                return rounded
        return _packed(given)
    if isinstance(given, list | tuple) and all(isinstance(n, _NUMBERS) for n in given):
        return _packed(given)
    return as_input(name, given)


def _packed(numbers: Any) -> Array:
    """The numbers as an array of float32, unless that would change a whole number."""
    given = np.array(numbers)
    if given.dtype.kind == "O":
        given = np.array(np.clip(given, -1e300, 1e300), np.float64)
    with np.errstate(over="ignore"):
        rounded = given.astype(np.float32)
    if given.dtype.kind in "iu":
        return given if (rounded != given).any() else rounded
    # 99.999999 must not become 100, or a sample of 100 would no longer exceed it.
    became_whole = (rounded == np.rint(given)) & (given != np.rint(given))
    towards = np.where(given < rounded, -np.inf, np.inf).astype(np.float32)
    return np.where(became_whole, np.nextafter(rounded, towards), rounded)


absdiff = Direct(ops.absdiff, _image_or_numbers)
add = Direct(ops.add, _image_or_numbers)
subtract = Direct(ops.subtract, _image_or_numbers)
multiply = Direct(ops.multiply, _image_or_numbers)
accumulate = Direct(ops.accumulate)
accumulate_weighted = Direct(ops.accumulate_weighted, _image_or_numbers)
accumulate_squared = Direct(ops.accumulate_squared)
bitwise_and = Direct(ops.bitwise_and, _image_or_numbers)
bitwise_or = Direct(ops.bitwise_or, _image_or_numbers)
bitwise_xor = Direct(ops.bitwise_xor, _image_or_numbers)
bitwise_not = Direct(ops.bitwise_not)
convert_depth = Direct(ops.convert_depth)
threshold = Direct(ops.threshold, _image_or_numbers)
in_range = Direct(ops.in_range, _image_or_numbers)
lookup = Direct(ops.lookup)
