"""Random numbers from a counter-based generator, so that each element is computed by itself.

A *stream* is a vector of two uint64: a seed, and a position among all that the seed can give.
Nothing here has state. An operator gives other numbers only for another stream.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from foveal.core.dtypes import INT32, UINT32, UINT64, DType, working_float
from foveal.ir.arithmetic import cast, const, equal, minimum, op, select
from foveal.ir.expr import Expr
from foveal.ir.index import ravel
from foveal.ir.intrinsics import log
from foveal.ir.tensor import Tensor, stage
from foveal.ops.arguments import require, sizes
from foveal.ops.definition import operator
from foveal.ops.nn.transcendental import sine_of

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_BRANCHING_KEY = 0x243F6A8885A308D3
"""The key of `branch`. It is an improbable seed, so positions are unlike the numbers drawn."""


def _halves(word: Expr) -> tuple[Expr, Expr]:
    return cast(word, UINT32), cast(word >> UINT32.bits, UINT32)


def _joined(low: Expr, high: Expr) -> Expr:
    return cast(low, UINT64) | cast(high, UINT64) << UINT32.bits


def philox(key: Expr, low: Expr, high: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """The four uint32 that Philox4x32-10 gives for a 64-bit key and a counter of two uint64."""
    (a, b), (c, d), (first_key, second_key) = _halves(low), _halves(high), _halves(key)
    for _ in range(_ROUNDS):
        a_low, a_high = _halves(cast(a, UINT64) * _MULTIPLIERS[0])
        c_low, c_high = _halves(cast(c, UINT64) * _MULTIPLIERS[1])
        a, b, c, d = c_high ^ b ^ first_key, c_low, a_high ^ d ^ second_key, a_low
        first_key, second_key = first_key + _KEY_STEPS[0], second_key + _KEY_STEPS[1]
    return a, b, c, d


@operator
def branch(stream: Tensor, number: Tensor) -> Tensor:
    """A stream of the same seed that is independent of `stream`, and of its other branches."""
    low, high, *_ = philox(const(_BRANCHING_KEY, UINT64), cast(number[()], UINT64), stream[1])
    return stage((2,), lambda i: select(equal(i, 0), stream[0], _joined(low, high)))


@operator
def reseed(stream: Tensor, seed: Tensor) -> Tensor:
    """The stream at the same position among the numbers of another seed."""
    return stage((2,), lambda i: select(equal(i, 0), seed[()], stream[1]))


def _drawn(
    stream: Tensor, shape: Sequence[int], dtype: DType, sample: Callable[..., Expr]
) -> Tensor:
    """A tensor of `shape`, each element of which `sample` makes from its own four random words."""
    require(dtype.is_float, f"random numbers must be floats, not {dtype}")
    extents = sizes("shape", shape, least=0)

    def element(*position: Expr) -> Expr:
        words = philox(stream[0], cast(ravel(position, extents), UINT64), stream[1])
        return cast(sample(*words), dtype)

    return stage(extents, element)


def _fraction(low: Expr, high: Expr, dtype: DType) -> Expr:
    """A number in [0, 1) with as many random bits as the mantissa of `dtype` has."""
    digits = np.finfo(dtype.numpy).nmant
    mask = 2**digits - 1
    whole = cast(low & mask, INT32) if dtype.bits <= 32 else _joined(low, high) & mask
    return cast(whole, working_float(dtype)) * 2.0**-digits


def _open_fraction(low: Expr, high: Expr, dtype: DType) -> Expr:
    """A number in (0, 1), whose logarithm is therefore finite and not zero."""
    return _fraction(low, high, dtype) + float(np.finfo(dtype.numpy).eps) / 2


@operator
def uniform(
    stream: Tensor, shape: Sequence[int], dtype: DType, low: float = 0.0, high: float = 1.0
) -> Tensor:
    """Numbers that are spread evenly over [low, high)."""

    def sample(first: Expr, second: Expr, *_: Expr) -> Expr:
        value = _fraction(first, second, working_float(dtype)) * (high - low) + low
        if high <= low:
            return value
        # Rounding must not reach the end that is left out.
        with np.errstate(over="ignore"):
            return minimum(value, float(np.nextafter(*np.array([high, low], dtype.numpy))))

    return _drawn(stream, shape, dtype, sample)


@operator
def normal(
    stream: Tensor, shape: Sequence[int], dtype: DType, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    """Normally distributed numbers, by Box and Muller's transform."""
    working = working_float(dtype)

    def sample(first: Expr, second: Expr, third: Expr, fourth: Expr) -> Expr:
        radius = op("sqrt", -2 * log(_open_fraction(first, second, working)))
        quarters = cast(fourth >> UINT32.bits - 2, INT32)
        angle = (_open_fraction(third, fourth, working) - 0.5) * (math.pi / 2)
        return radius * sine_of(quarters, angle) * scale + mean

    return _drawn(stream, shape, dtype, sample)


@operator
def gumbel(stream: Tensor, shape: Sequence[int], dtype: DType) -> Tensor:
    """Noise that, added to logits, makes each the greatest as often as its softmax says."""

    def sample(first: Expr, second: Expr, *_: Expr) -> Expr:
        return -log(-log(_open_fraction(first, second, working_float(dtype))))

    return _drawn(stream, shape, dtype, sample)
