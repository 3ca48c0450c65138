"""How a part of a model fits into a run, in values that the cache can hold."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.core.dtypes import Array, dense

MOST_SIZES = 32


class BreakSite(NamedTuple):
    """Where a part ends before its block does."""

    label: str
    reason: str
    position: int
    answers: int
    """How many values the layer at that position has been given before."""
    needed: Sequence[int | Array]
    """Each is one of the run's arrays, or a constant."""
    procedure: Sequence[Any] | None = None
    """If the layer runs apart. Otherwise the one needed value decides what comes next."""
    argument_count: int = 0
    """The procedure takes the first so many of `needed`, and its subgraph the rest."""


class Decision(NamedTuple):
    """The contents of the value that a part has stopped for."""

    contents: bytes
    numbers: tuple[int, ...]
    """What it adds to the call's dimensions: its elements, or else words of a digest of them."""
    are_sizes: bool
    """Whether they are its elements, which may then be symbolic."""

    @staticmethod
    def of(array: Array) -> Decision:
        contents = dense(array).tobytes()
        if array.dtype.kind in "iu" and 0 < array.size <= MOST_SIZES:
            return Decision(contents, tuple(array.ravel().tolist()), are_sizes=True)
        digest = np.frombuffer(hashlib.sha256(contents).digest(), np.int64)
        return Decision(contents, tuple(digest.tolist()), are_sizes=False)


class PartitionSummary(NamedTuple):
    """A run's arrays are, part after part, those that arrive and those that it computes."""

    reads: Sequence[int]
    break_site: BreakSite | None
