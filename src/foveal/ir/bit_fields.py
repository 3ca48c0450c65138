"""Integers of a few bits that lie side by side in a wider one, the first in the lowest bits."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from foveal.core.dtypes import INT32, Array
from foveal.ir.arithmetic import cast, const, op
from foveal.ir.expr import Expr, Extent
from foveal.ir.operations import Operation, declare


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


def interleaved_halves(word: Expr, bits: int) -> Expr:
    """An int32 with the fields of its low half in the even places, and the others in the odd."""
    return functools.reduce(_middles_swapped, _halvings(bits), word)


def evens_then_odds(word: Expr, bits: int) -> Expr:
    """The inverse of `interleaved_halves`."""
    return functools.reduce(_middles_swapped, reversed(_halvings(bits)), word)


def _halvings(bits: int) -> list[int]:
    return [size for size in (8, 4, 2, 1) if size >= bits]


def _middles_swapped(word: Expr, bits: int) -> Expr:
    """An int32 with the second and third of every four fields exchanged."""
    return op(_DELTA_SWAP, word, in_every_field((1 << bits) - 1 << bits, 4 * bits), bits)


def _delta_swap(words: Array, mask: Array, distance: Array) -> Array:
    """The words with the masked bits and those so far above them exchanged.

    It works in place, as every weight of a model passes through here.
    """
    changes: Array = np.asarray(words >> distance)
    changes ^= words
    changes &= mask
    changes *= 1 + (np.int32(1) << distance)
    changes ^= words
    return changes


_DELTA_SWAP = declare(Operation("delta_swap", (INT32,) * 3, INT32, _delta_swap))
"""An operation for packing constants, which no kernel has."""
