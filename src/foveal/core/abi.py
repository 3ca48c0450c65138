"""The layouts of CPython's and NumPy's objects, which native code reads to save time on each call.

Nothing may rely on them unless `layouts_match()`. Where they do not, as on a free-threaded build,
Python passes the same facts to the same kernels.
"""

from __future__ import annotations

import ctypes
import functools
import pkgutil
import sys
from enum import IntEnum
from typing import Any

import numpy as np

from foveal.core.dtypes import Array

WORD = 8

HEADER_BYTES = 2 * WORD
"""The size of the reference count and the type, with which every object starts.

A free-threaded build's header is larger. That rules it out, as it must: native code counts on the
interpreter's lock to keep borrowed references alive.
"""

TUPLE_ITEMS = tuple.__basicsize__
BYTES_CONTENTS = bytes.__basicsize__ - 1
"""The offsets in bytes of a tuple's items and of a `bytes`' contents, from the object's start."""


class ObjectField(IntEnum):
    """Words of Python's own objects, counted from the end of the header."""

    TYPE = -1
    TUPLE_LENGTH = 0
    FLOAT_VALUE = 0


class ArrayField(IntEnum):
    """Words of an array, counted from the end of the header."""

    DATA = 0
    RANK = 1
    SHAPE = 2
    STRIDES = 3
    DTYPE = 5
    FLAGS = 6


class ArrayFlag(IntEnum):
    """Bits of an array's flags."""

    CONTIGUOUS = 0x1
    ALIGNED = 0x100
    WRITEABLE = 0x400


RANK_MASK = 0xFF

BYTE_ORDER = WORD + 2
"""The offset, from the end of a dtype's header, of the character that `dtype.byteorder` gives."""


class NumPySlot(IntEnum):
    """Places in the table of NumPy's C interface."""

    ABI_VERSION = 0
    ARRAY_TYPE = 2
    EMPTY = 184


NUMPY_ABI_VERSION = 0x2000000
"""The version for which `NumPySlot` is right. NumPy moves no slot without changing it."""

_METH_O = 8

_word_at = ctypes.c_size_t.from_address


def address_of(array: Array) -> int:
    """The address of an array's first element. `array.ctypes` takes five times as long."""
    return _word_at(id(array) + HEADER_BYTES).value if layouts_match() else array.ctypes.data


def python_function(name: str) -> int:
    """The address of a function of the interpreter's C interface."""
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def numpy_slot(slot: NumPySlot) -> int:
    """The address of a function or type of NumPy's C interface."""
    capsule = pkgutil.resolve_name("numpy._core.multiarray:_ARRAY_API")
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    table = unwrap(python_function("PyCapsule_GetPointer"))(capsule, None)
    return _word_at(table + slot * WORD).value


def method_definition(name: str, code: int) -> ctypes.Array[ctypes.c_char_p]:
    """A `PyMethodDef`, which is in the stable ABI, for a function of one argument."""
    fields: list[Any] = [name.encode(), code, _METH_O, None]
    return (ctypes.c_char_p * len(fields))(*fields)


@functools.cache
def layouts_match() -> bool:
    """Whether this process's objects are laid out as this module says.

    It reads only inside objects, and follows a pointer only once the words around it are right.
    """
    return (
        sys.implementation.name == "cpython"
        and (ctypes.sizeof(ctypes.c_void_p), object.__basicsize__) == (WORD, HEADER_BYTES)
        and _python_objects_match()
        and all(map(_array_matches, _sample_arrays()))
        and _numpy_table_matches()
    )


def _word(value: object, offset: int) -> int:
    """The word at an offset in bytes, or -1 if that is outside the object."""
    kind, length = type(value), len(value) if isinstance(value, tuple | bytes) else 0
    is_inside = 0 <= offset <= kind.__basicsize__ + length * kind.__itemsize__ - WORD
    return _word_at(id(value) + offset).value if is_inside else -1


def _field(value: object, field: int) -> int:
    return _word(value, HEADER_BYTES + field * WORD)


def _python_objects_match() -> bool:
    number, text = 1.5, b"12345678"
    items = (number, text, None) * 3  # Longer than its reference count could be.
    return (
        all(_field(each, ObjectField.TYPE) == id(type(each)) for each in items)
        and _field(items, ObjectField.TUPLE_LENGTH) == len(items)
        and all(_word(items, TUPLE_ITEMS + n * WORD) == id(each) for n, each in enumerate(items))
        and _field(number, ObjectField.FLOAT_VALUE) == np.float64(number).view(np.uint64)
        and _word(text, BYTES_CONTENTS) == int.from_bytes(text, "little")
    )


def _sample_arrays() -> list[Array]:
    """Arrays among which each flag is both set and clear, in a pattern of its own."""
    unaligned = np.empty(9, np.uint8)[1:].view(np.uint32)
    read_only = np.frombuffer(bytes(12), ">i4")
    return [np.empty((2, 3, 5), np.float32), np.empty((7, 4), np.uint8).T, unaligned, read_only]


def _array_matches(array: Array) -> bool:
    flags, shape = _field(array, ArrayField.FLAGS), _field(array, ArrayField.SHAPE)
    return (
        _field(array, ArrayField.DATA) == array.ctypes.data
        and _field(array, ArrayField.RANK) & RANK_MASK == array.ndim
        and _field(array, ArrayField.DTYPE) == id(array.dtype)
        and _word(array.dtype, HEADER_BYTES + BYTE_ORDER) & 0xFF == ord(array.dtype.byteorder)
        and bool(flags & ArrayFlag.CONTIGUOUS) == array.flags.c_contiguous
        and bool(flags & ArrayFlag.ALIGNED) == array.flags.aligned
        and bool(flags & ArrayFlag.WRITEABLE) == array.flags.writeable
        # The strides follow the shape in one allocation, which shows that both are pointers.
        and _field(array, ArrayField.STRIDES) == shape + array.ndim * WORD
        and all(_word_at(shape + n * WORD).value == size for n, size in enumerate(array.shape))
    )


def _numpy_table_matches() -> bool:
    try:
        if numpy_slot(NumPySlot.ARRAY_TYPE) != id(np.ndarray):
            return False
    except (AttributeError, ImportError, ValueError):
        return False
    version: int = ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy_slot(NumPySlot.ABI_VERSION))()
    return version == NUMPY_ABI_VERSION
