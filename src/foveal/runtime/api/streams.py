"""The stream of random numbers that each run of a model is given."""

from __future__ import annotations

import os
import threading
from typing import Any

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.forks import delaying_forks


class Streams:
    """A seed and a run's number for each run, as `ops/nn/randomness.py` takes them.

    Without a seed, each run takes one from the system, so that forks and copies differ.
    """

    def __init__(self, seed: int | None, runs: int = 0) -> None:
        self._seed, self._runs = seed, runs
        self._counting = threading.Lock()

    def take(self) -> Array:
        with delaying_forks(), self._counting:
            stream = self.peek()
            self._runs += 1
        return stream

    def peek(self) -> Array:
        """A stream for a trial, which does not count as a run."""
        seed = int.from_bytes(os.urandom(8)) if self._seed is None else self._seed
        return np.array([seed, self._runs], np.uint64)

    def __reduce__(self) -> tuple[Any, ...]:
        return Streams, (self._seed, self._runs)
