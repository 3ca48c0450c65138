"""Element types, and how they combine."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from foveal.core.errors import InputError
from foveal.core.foreign import borrowed

Array: TypeAlias = npt.NDArray[Any]


class DType:
    """An element type. There is one object per type, so `is` compares them."""

    def __init__(self, name: str, numpy_name: str | None = None) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(numpy_name or name)
        self.size = self.numpy.itemsize
        self.bits = 8 * self.size
        self.is_float = self.numpy.kind == "f"
        self.is_integer = self.numpy.kind in "iu"
        self.is_signed = self.numpy.kind in "if"
        self.limits: tuple[float, float] = (-math.inf, math.inf) if self.is_float else (0, 1)
        if self.is_integer:
            self.limits = (int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max))

    def holds(self, low: float, high: float) -> bool:
        """Whether the range from `low` to `high` lies within the type's limits."""
        return self.limits[0] <= low and high <= self.limits[1]

    def __repr__(self) -> str:
        return self.name


BOOL = DType("bool")
INT8 = DType("int8")
INT16 = DType("int16")
INT32 = DType("int32")
INT64 = DType("int64")
UINT8 = DType("uint8")
UINT16 = DType("uint16")
UINT32 = DType("uint32")
UINT64 = DType("uint64")
FLOAT16 = DType("float16")
FLOAT32 = DType("float32")
FLOAT64 = DType("float64")

INDEX = DType("index", "int64")
"""The type of positions and extents. They never overflow, so each back end picks their width."""

LARGEST_EXACT_FLOAT32 = 2**24
"""The limit up to which float32 holds every whole number."""

_ELEMENT_TYPES = {
    (dtype.numpy.kind, dtype.size): dtype
    for family in (
        (BOOL,),
        (INT8, INT16, INT32, INT64),
        (UINT8, UINT16, UINT32, UINT64),
        (FLOAT16, FLOAT32, FLOAT64),
    )
    for dtype in family
}

DTypeLike: TypeAlias = DType | npt.DTypeLike


def as_dtype(dtype: DTypeLike) -> DType:
    """The element type that a NumPy type, or its name, stands for."""
    if isinstance(dtype, DType):
        return dtype
    try:
        described = np.dtype(object if dtype is None else dtype)  # NumPy reads None as float64.
        return _ELEMENT_TYPES[described.kind, described.itemsize]
    except (KeyError, TypeError, ValueError, SyntaxError):
        accepted = ", ".join(known.name for known in _ELEMENT_TYPES.values())
        raise InputError(f"{dtype} is not an element type; use one of {accepted}") from None


def promote(*dtypes: DType) -> DType:
    """NumPy's common type, except that float64 comes only from float64."""
    common = as_dtype(np.result_type(*(dtype.numpy for dtype in dtypes)))
    return FLOAT32 if common is FLOAT64 and FLOAT64 not in dtypes else common


def working_float(dtype: DType) -> DType:
    """The type in which real arithmetic on `dtype` is carried out."""
    return FLOAT64 if dtype is FLOAT64 else FLOAT32


def computing_type(dtype: DType) -> DType:
    """The type in which arithmetic with a result of `dtype` is carried out."""
    return {BOOL: INT32, FLOAT16: FLOAT32}.get(dtype, dtype)


def as_array(name: str, given: Any) -> Array:
    """`given` as a plain NumPy array of an element type."""
    given = borrowed(given, name)
    try:
        array = np.asarray(given)
    except (TypeError, ValueError):
        array = None
    if array is None or (array.dtype.kind, array.itemsize) not in _ELEMENT_TYPES:
        found = given.dtype if isinstance(given, np.ndarray) else f"{given!r:.60}"
        raise InputError(f"{name} must hold real numbers or booleans, not {found}")
    return array


def is_dense(array: Array) -> bool:
    """Whether an array has the form that kernels read: row-major, aligned, in native byte order."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned and array.dtype.isnative


def dense(array: Array) -> Array:
    """The array itself if it `is_dense`, and otherwise a copy that is."""
    if is_dense(array):
        return array
    return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
