"""Weights as a file has them are read once, to be packed. They then need not stay in memory.

They are kept in a private temporary file, and not mapped from the model's, which may change.
"""

from __future__ import annotations

import functools
import mmap
import tempfile
from collections.abc import Iterable
from typing import IO

import numpy as np

from foveal.core.dtypes import Array

FEWEST_BYTES = 16 * 2**20
"""Smaller models simply stay in memory."""

_ALIGNMENT = 64


class _Mapping(mmap.mmap):
    """Tells these from a user's own mapped arrays."""


def cold_copies(parts: Iterable[bytes]) -> list[memoryview] | None:
    """`None` if there is no room for them."""
    try:
        with tempfile.TemporaryFile() as file:
            spans = list(map(functools.partial(_append, file), parts))
            file.write(bytes(1))  # An empty file cannot be mapped.
            file.flush()
            mapped = memoryview(_Mapping(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError:
        return None
    return [mapped[span] for span in spans]


def _append(file: IO[bytes], part: bytes) -> slice:
    start = file.seek(file.tell() + -file.tell() % _ALIGNMENT)
    return slice(start, start + file.write(part))


def let_go(array: Array) -> None:
    """If the array is cold, its file's pages leave this process until they are next read."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _Mapping) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
