"""The streams of random numbers, and the sampling, that both formats' random operators share."""

from __future__ import annotations

import numpy as np

from foveal.core.dtypes import DType, working_float
from foveal.formats import idioms
from foveal.graph.build import apply
from foveal.graph.graph import Value, constant
from foveal.ops.arguments import require
from foveal.ops.nn import elementwise, randomness, reduction


def branch(stream: Value, number: Value | int) -> Value:
    """An independent stream for each `number`, derived from `stream`."""
    given = number if isinstance(number, Value) else constant(np.array(number, np.int64))
    return apply(randomness.branch, stream, given)


def seeded(stream: Value, seed: int | None) -> Value:
    """The stream of an operator. A seed of its own takes the place of the model's."""
    if seed is None:
        return stream
    return apply(randomness.reseed, stream, constant(np.array(seed % 2**64, np.uint64)))


def categorical(stream: Value, logits: Value, count: int, dtype: DType) -> Value:
    """For each row of `logits`, `count` classes that are drawn with the odds of its softmax."""
    require(logits.rank == 2, f"the logits must be batch x classes, not {logits.shape}")
    require(dtype.is_integer, f"classes must be integers, not {dtype}")
    batch, classes = logits.shape
    rows = idioms.as_type(idioms.unsqueeze(logits, [1]), working_float(logits.dtype))
    # Large logits would round the noise away.
    rows = apply(elementwise.subtract, rows, apply(reduction.max, rows, -1, keepdims=True))
    noise = apply(randomness.gumbel, stream, (batch, count, classes), rows.dtype)
    return idioms.as_type(apply(reduction.arg_max, apply(elementwise.add, rows, noise), -1), dtype)
