"""Random numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foveal.core.dtypes import FLOAT32, INT32, DType, working_float
from foveal.formats import idioms, random_streams
from foveal.formats.converters import Converters
from foveal.formats.onnx.reader import element_type
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.nn import elementwise, randomness

converts = Converters()


def _seeded(stream: Value, seed: float | None) -> Value:
    """An operator's stream. ONNX's seeds are floats, and each is taken as its bits."""
    return random_streams.seeded(
        stream, None if seed is None else int(np.float64(seed).view(np.uint64))
    )


def _type_or(default: DType, code: int) -> DType:
    return element_type(code) if code else default


@converts("RandomNormal")
def random_normal(
    *,
    stream: Value,
    shape: Sequence[int],
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    result = _type_or(FLOAT32, dtype)
    return apply(randomness.normal, _seeded(stream, seed), shape, result, mean, scale)


@converts("RandomNormalLike")
def random_normal_like(
    x: Value,
    *,
    stream: Value,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    result = _type_or(x.dtype, dtype)
    return apply(randomness.normal, _seeded(stream, seed), x.shape, result, mean, scale)


@converts("RandomUniform")
def random_uniform(
    *,
    stream: Value,
    shape: Sequence[int],
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    result = _type_or(FLOAT32, dtype)
    return apply(randomness.uniform, _seeded(stream, seed), shape, result, low, high)


@converts("RandomUniformLike")
def random_uniform_like(
    x: Value,
    *,
    stream: Value,
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    result = _type_or(x.dtype, dtype)
    return apply(randomness.uniform, _seeded(stream, seed), x.shape, result, low, high)


@converts("Bernoulli")
def bernoulli(x: Value, *, stream: Value, dtype: int = 0, seed: float | None = None) -> Value:
    """A 1 with probability `x`, and otherwise 0."""
    chances = apply(randomness.uniform, _seeded(stream, seed), x.shape, working_float(x.dtype))
    return idioms.as_type(apply(elementwise.less, chances, x), _type_or(x.dtype, dtype))


@converts("Multinomial")
def multinomial(
    x: Value, *, stream: Value, dtype: int = 0, sample_size: int = 1, seed: float | None = None
) -> Value:
    return random_streams.categorical(_seeded(stream, seed), x, sample_size, _type_or(INT32, dtype))
