"""Integers of a few bits that lie side by side in a wider one, the first in the lowest bits."""

from __future__ import annotations

from collections.abc import Sequence

from foveal.core.dtypes import INT32
from foveal.ir.arithmetic import cast, const
from foveal.ir.expr import Expr, Extent


def field(word: Expr, number: Extent, bits: int) -> Expr:
    """A word's field of this number, as an int32 that is not negative."""
    return cast(word, INT32) >> cast(number * bits, INT32) & (1 << bits) - 1


def word_of(fields: Sequence[Expr], bits: int) -> Expr:
    """The int32 whose fields are the lowest bits of these integers."""
    word: Expr = const(0, INT32)
    for number, each in enumerate(fields):
        word |= (cast(each, INT32) & (1 << bits) - 1) << number * bits
    return word


def in_every_field(value: int, bits: int) -> Expr:
    """The int32 each of whose fields holds `value`."""
    return word_of([const(value, INT32)] * (INT32.bits // bits), bits)


def with_fields_moved(word: Expr, places: Sequence[int]) -> Expr:
    """An int32 with each field moved to its place. Those that move equally far share a shift."""
    bits, masks = INT32.bits // len(places), dict[int, int]()
    for number, place in enumerate(places):
        distance = (place - number) * bits
        masks[distance] = masks.get(distance, 0) | (1 << bits) - 1 << place * bits
    moved: Expr = const(0, INT32)
    for distance, mask in masks.items():
        moved |= (word << distance if distance > 0 else word >> -distance) & mask
    return moved
