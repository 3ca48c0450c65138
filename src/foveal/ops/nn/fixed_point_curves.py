"""The 16-bit logistic and tanh of TFLite's integer LSTM, tabulated on the host.

They follow the method of gemmlowp, rounding for rounding, rather than the true curves. A recurrence
feeds each error back, so a few units in the last place would grow into many quanta of the output.
Numbers here count quanta of 2**-15, unless `bits` says how many bits follow their binary point.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from foveal.core.dtypes import Array

LOWEST, ONE = -(2**15), 2**15 - 1
_CODES = np.arange(LOWEST, ONE + 1)
_NEWTON_BITS, _NEWTON_STEPS = 13, 3
_VANISHING_EXPONENT = -32


@functools.cache
def logistic(bits: int) -> Array:
    """The table of the logistic of each int16, from the lowest."""
    above_half = _saturated(_two_over_one_plus(_exp(-abs(_CODES), bits)) * 2)
    answers = np.select([_CODES > 0, _CODES < 0], [above_half, ONE - above_half], 2**14)
    return answers.astype(np.int16)


@functools.cache
def tanh(bits: int) -> Array:
    """The table of the tanh of each int16, from the lowest."""
    ratio = _two_over_one_plus(_exp(-abs(_CODES), bits - 1))
    return np.asarray(np.sign(_CODES) * _saturated((ratio - 2**_NEWTON_BITS) * 4), np.int16)


def _fixed(value: float, bits: int = 15) -> int:
    return round(math.ldexp(value, bits))


def _saturated(x: Array) -> Array:
    return np.clip(x, LOWEST, ONE)


def _times(a: Any, b: Any) -> Array:
    return np.asarray((a * b + 2**14) >> 15)


def _halved(x: Array, times: int) -> Array:
    return np.asarray((x + (1 << times - 1) - (x < 0)) >> times)


def _exp(x: Array, bits: int) -> Array:
    """`exp(x)` for x <= 0: a series around -1/8, times a factor for each bit of whole quarters."""
    quarter = 1 << bits - 2
    fraction = x % quarter - quarter
    t = (fraction << 15 - bits) + _fixed(1 / 8)
    square = _times(t, t)
    higher = _halved(_times(square, square), 2) + _times(square, t)
    series = t + _halved(_times(higher, _fixed(1 / 3)) + square, 1)
    centre = _fixed(math.exp(-1 / 8))
    result = _saturated(centre + _times(centre, series))
    for power in range(-2, 5):
        is_set = (fraction - x) >> (bits + power) & 1
        result = np.where(is_set, _times(result, _fixed(math.exp(-(2.0**power)))), result)
    return np.select([x == 0, x < _VANISHING_EXPONENT << bits], [ONE, 0], result)


def _two_over_one_plus(x: Array) -> Array:
    """`2 / (1 + x)` by Newton's method, with `_NEWTON_BITS` after the point."""
    half = (x + ONE + 1) >> 1
    guess = _fixed(48 / 17, _NEWTON_BITS) + _times(half, _fixed(-32 / 17, _NEWTON_BITS))
    for _ in range(_NEWTON_STEPS):
        guess = guess + _saturated(_times(guess, 2**_NEWTON_BITS - _times(half, guess)) * 4)
    return guess
