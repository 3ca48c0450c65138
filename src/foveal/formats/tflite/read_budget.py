"""A budget that keeps reading linear in a file's size, though offsets may repeat its bytes."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from foveal.core.errors import ModelError
from foveal.core.interrupts import Bracket, setting

_READS_PER_BYTE = 4
"""The budget. Each element takes a byte at least, but writers may share strings and vectors."""

_left: ContextVar[int] = ContextVar("elements that may still be read")


def budget_for(content: bytes | memoryview) -> Bracket:
    """A context in which reads are charged to the budget of this file."""
    return setting(_left, len(content) * _READS_PER_BYTE)


def charged(count: int) -> int:
    """`count`, after charging that many elements to the budget. Call it before reading them."""
    if (left := _left.get() - count) < 0:
        raise ModelError("the TFLite model is truncated or damaged: it lists more than it holds")
    _left.set(left)
    return count


def entries(table: Any, vector: str) -> Iterator[Any]:
    """The elements of the named vector of a flatbuffer table, charged to the budget."""
    return map(getattr(table, vector), range(charged(getattr(table, f"{vector}Length")())))
