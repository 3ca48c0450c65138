"""What a host program must know of a graph break, in plain values that the cache can hold.

`compile/partitions.py` makes these, and `dispatch/host_program.py` follows them.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.core.dtypes import Array, dense

MOST_SIZES = 32
"""The most integers that a deciding value may hold for them to become dimensions."""


class BreakSite(NamedTuple):
    """The graph break that ends a partition: at a deciding value, or at an outlined subgraph."""

    label: str
    """Names the layer that breaks the graph, for messages."""
    reason: str
    position: int
    """The place of that layer in its region."""
    answers: int
    """How many deciding values that layer has been given at earlier breaks."""
    needed: Sequence[int | Array]
    """The arrays that it needs: each is the slot of one of the run's arrays, or a constant."""
    procedure: Sequence[Any] | None = None
    """The loop or call that runs an outlined subgraph. Without it, the one needed value decides."""
    argument_count: int = 0
    """How many of `needed` the procedure takes. The subgraph has captured the rest."""


class Decision(NamedTuple):
    """The contents of the deciding value at a graph break."""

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
    """What a host program needs beside a partition's program.

    A run's arrays have numbered slots. Each partition adds those that arrive, and those that it
    computes.
    """

    reads: Sequence[int]
    """The slots of the program's inputs."""
    break_site: BreakSite | None
