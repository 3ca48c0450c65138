"""Allocating arrays on cache lines, where a vector store touches one line instead of two."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.types import TensorType

ALIGNMENT = 128
"""Two cache lines, as cores fetch them in pairs."""

LEAST_BYTES_TO_ALIGN = 1 << 17
"""For a smaller array, aligning takes longer than it saves."""


def aligned_bytes(size: int) -> Array:
    """Uninitialised memory, with a word to spare after it."""
    spare = np.empty(size + ALIGNMENT + 8, np.uint8)
    start = -address_of(spare) % ALIGNMENT
    return spare[start : start + size]


def allocator(type: TensorType) -> Callable[[], Array]:
    """Makes new, uninitialised arrays of one type."""
    shape, dtype, size = type.shape, type.dtype.numpy, type.nbytes
    if size < LEAST_BYTES_TO_ALIGN:
        return functools.partial(np.empty, shape, dtype)
    return lambda: np.ndarray(shape, dtype, aligned_bytes(size))


_word_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__


def address_of(array: Array) -> int:
    """Reads the field that NumPy's C interface defines; `array.ctypes` takes five times as long."""
    return _word_at(id(array) + _DATA_FIELD).value
