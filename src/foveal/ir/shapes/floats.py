"""`Float32`, a float that is computed from symbolic sizes and rounded as a model rounds it."""

from __future__ import annotations

from dataclasses import dataclass

from foveal.core.float_bits import (
    FLOAT_OPERATIONS,
    LARGEST,
    LARGEST_INTEGER,
    SMALLEST_NORMAL,
    bits_of,
    value_of,
)
from foveal.ir.index import as_index
from foveal.ir.shapes.dim import Dim, certainly_at_most, simplified, smaller


class NotSymbolicError(Exception):
    """An operation has no counterpart on symbolic sizes."""


def float_operation(name: str, left: int, right: int = 0) -> int:
    """One of the `FLOAT_OPERATIONS`, on numbers or `Dim`s."""
    operands = simplified(left), simplified(right)
    for each in operands:
        if type(each) is Dim:
            return each.space.derived(name, *map(as_index, operands))
    return FLOAT_OPERATIONS[name](*operands)


@dataclass(frozen=True, eq=False)
class Float32:
    """A float32 whose bit pattern may be a `Dim`, so that it rounds exactly as a model's does.

    Its sign is guarded. An operation whose result would not be finite raises `NotSymbolicError`.
    """

    bits: int
    """The bit pattern of its magnitude, times its sign. These are ordered as the floats are."""

    @staticmethod
    def nearest(value: float) -> Float32:
        return _signed(-1 if value < 0 else 1, bits_of(abs(value)))

    @staticmethod
    def of_integer(integer: int) -> Float32:
        sign, magnitude = _split(integer)
        if magnitude > LARGEST_INTEGER:
            raise NotSymbolicError
        return _signed(sign, float_operation("to_float", magnitude))

    def __float__(self) -> float:
        """Its value in the call that is traced, to which this guards it."""
        sign, magnitude = _split(int(self.bits))
        return sign * value_of(magnitude)

    def __neg__(self) -> Float32:
        return Float32(-self.bits)

    def __add__(self, other: Float32) -> Float32:
        (sign, left), (other_sign, right) = _split(self.bits), _split(other.bits)
        if sign == other_sign:
            return _signed(sign, float_operation("float_add", left, right))
        if left >= right:
            return _signed(sign, float_operation("float_sub", left, right))
        return _signed(other_sign, float_operation("float_sub", right, left))

    def __sub__(self, other: Float32) -> Float32:
        return self + -other

    def __mul__(self, other: Float32) -> Float32:
        (sign, left), (other_sign, right) = _split(self.bits), _split(other.bits)
        return _signed(sign * other_sign, float_operation("float_mul", left, right))

    def __truediv__(self, other: Float32) -> Float32:
        (sign, left), (other_sign, right) = _split(self.bits), _split(other.bits)
        if right < SMALLEST_NORMAL:
            raise NotSymbolicError
        return _signed(sign * other_sign, float_operation("float_div", left, right))

    def truncated(self) -> int:
        """The nearest integer towards zero."""
        sign, magnitude = _split(self.bits)
        if magnitude > bits_of(LARGEST_INTEGER):
            raise NotSymbolicError
        return sign * float_operation("truncate", magnitude)

    def floor(self) -> int:
        whole, (sign, magnitude) = self.truncated(), _split(self.bits)
        if sign > 0:
            return whole
        return whole - smaller(magnitude - float_operation("to_float", -whole), 1)

    def rounded(self) -> int:
        """The nearest integer, or at a tie the even one."""
        sign, magnitude = _split(self.bits)
        if magnitude >= _WITHOUT_FRACTIONS.bits:
            return self.truncated()
        return sign * ((Float32(magnitude) + _WITHOUT_FRACTIONS).truncated() - 2**23)


_WITHOUT_FRACTIONS = Float32(bits_of(2**23))
"""The float32 from which on every one is an integer."""


def _split(number: int) -> tuple[int, int]:
    """The sign and the magnitude of a number."""
    is_negative = not certainly_at_most(0, number) and (certainly_at_most(number, 0) or number < 0)
    return (-1, -number) if is_negative else (1, number)


def _signed(sign: int, magnitude: int) -> Float32:
    if magnitude >= LARGEST:
        raise NotSymbolicError
    return Float32(sign * magnitude)
