"""Keeps reading linear. Offsets may lead to the same bytes any number of times, at each level."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from foveal.core.errors import ModelError
from foveal.core.interrupts import Bracket, setting

_READS_PER_BYTE = 4
"""An element takes a byte at least. The rest is for writers that share strings and vectors."""

_left: ContextVar[int] = ContextVar("elements that may still be read")


def allowance_for(content: bytes | memoryview) -> Bracket:
    return setting(_left, len(content) * _READS_PER_BYTE)


def allowed(count: int) -> int:
    """Comes before the reading of this many elements."""
    if (left := _left.get() - count) < 0:
        raise ModelError("the TFLite model is truncated or damaged: it lists more than it holds")
    _left.set(left)
    return count


def entries(table: Any, vector: str) -> Iterator[Any]:
    return map(getattr(table, vector), range(allowed(getattr(table, f"{vector}Length")())))
