"""Arithmetic on float32 numbers that are held as integers: their bit patterns.

Models compute sizes in float32, and its rounding decides them. With these operations a shape
function does the same. Numbers are limited to the finite ones that are not negative, whose
patterns are ordered as they are.
"""

from __future__ import annotations

import struct
from collections.abc import Callable

LARGEST = 0x7F7FFFFF
SMALLEST_NORMAL = 0x00800000
LARGEST_INTEGER = 2**30
"""The value at which conversions from and to integers saturate."""

_FLOAT, _BITS = struct.Struct("f"), struct.Struct("i")


def value_of(bits: int) -> float:
    """The float32 with this bit pattern, clamped to the finite ones that are not negative."""
    value: float = _FLOAT.unpack(_BITS.pack(min(max(bits, 0), LARGEST)))[0]
    return value


_LARGEST_VALUE = value_of(LARGEST)


def bits_of(value: float) -> int:
    """The bit pattern of the nearest float32 that is finite and not negative."""
    bits: int = _BITS.unpack(_FLOAT.pack(min(value, _LARGEST_VALUE)))[0] if value > 0 else 0
    return bits


# A float64 result that is rounded to float32 is the float32 result of these four operations.
FLOAT_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "float_add": lambda left, right: bits_of(value_of(left) + value_of(right)),
    "float_sub": lambda left, right: bits_of(value_of(left) - value_of(right)),
    "float_mul": lambda left, right: bits_of(value_of(left) * value_of(right)),
    "float_div": lambda left, right: bits_of(
        value_of(left) / value_of(max(right, SMALLEST_NORMAL))
    ),
    "to_float": lambda integer, _: bits_of(min(integer, LARGEST_INTEGER)),
    "truncate": lambda bits, _: int(min(value_of(bits), LARGEST_INTEGER)),
}
"""The operations by name. Each is monotonic in each operand; the last two ignore their second."""
