"""How a part of a model fits into a run, in values that the cache can hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from foveal.core.dtypes import Array


class Stop(NamedTuple):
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


class Route(NamedTuple):
    """A run's arrays are, part after part, those that arrive and those that it computes."""

    reads: Sequence[int]
    stop: Stop | None
