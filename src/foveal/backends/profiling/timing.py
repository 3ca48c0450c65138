"""Measuring, for the profile, the tuner and the choice between back ends."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.types import TensorType
from foveal.ir.shapes import example_of

_FEWEST_RUNS, _MOST_RUNS = 3, 200


def duration_of(call: Callable[[], object]) -> float:
    """The seconds that one call takes."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def medians(measure: Callable[[], Sequence[float]], seconds: float = 0.25) -> list[float]:
    """The median of each time that `measure` returns, over about this long after a first run."""
    measure()
    runs: list[Sequence[float]] = []
    end = time.perf_counter() + seconds
    while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
        runs.append(measure())
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def example_type(symbolic: TensorType) -> TensorType:
    """A tensor's type in the call that was traced."""
    return symbolic._replace(shape=tuple(map(example_of, symbolic.shape)))


def made_up(wanted: TensorType, seed: int = 0) -> Array:
    """An array of seeded noise, since zeros run faster than real data and hide wrong indexing."""
    wanted = example_type(wanted)
    random, dtype = np.random.default_rng(seed), wanted.dtype
    if dtype.is_float:
        return np.asarray(random.uniform(-1, 1, wanted.shape), dtype.numpy)
    # Wider integers are often indices or counts, for which only small ones are sure to be valid.
    low, high = dtype.limits if dtype.size <= 2 else (0, 1)
    return np.asarray(random.integers(int(low), int(high) + 1, wanted.shape), dtype.numpy)
