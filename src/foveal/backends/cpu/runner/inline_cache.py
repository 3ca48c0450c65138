"""The inline cache: it repeats a call in native code, if its arguments have a known form.

A frame pushes the interpreter out of a core's caches, and the Python of a call then takes a tenth
as long as adding two frames. A *form* is all that this Python looks at: each array's type, shape
and flags, and each plain value. So what it decided once holds for every call of that form, as long
as its guard on other state holds.

One native routine looks the form up, makes the results through NumPy's C interface, checks `out=`
for overlap and runs the steps. It decides nothing, and leaves to Python any call that differs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from foveal.backends.cpu.runner.native_call import NativeCall
from foveal.core.abi import NumPySlot, numpy_slot, python_function
from foveal.core.arrays import address_of
from foveal.core.dtypes import Array, is_dense

NO_FORM = b""
"""The answer for a call that only Python can make."""

_MOST_FORMS = 256
_MOST_VALUES = 64

_MARKS: dict[type, str] = {tuple: "a tuple of", list: "a list of"}
"""The strings that stand for containers. Strings go by address, so no argument equals one."""

FUNCTIONS = (
    "Py_DecRef",
    "Py_IncRef",
    "PyBytes_FromStringAndSize",
    "PyDict_GetItem",
    "PyErr_Clear",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyLong_AsLongLongAndOverflow",
    "PyLong_AsVoidPtr",
    "PyObject_CallNoArgs",
    "PyObject_CallOneArg",
    "PyTuple_GetSlice",
    "PyTuple_New",
)
NEW_ARRAY = "PyArray_Empty"
OBJECTS = (np.ndarray, int, float, str, bool, None, NO_FORM, True)
"""The objects that the native code knows. Its table has `FUNCTIONS`, `NEW_ARRAY` and then these."""


class CallPlan(IntEnum):
    """The words that say how to run a program. A `PlannedArray` follows for each of its arrays."""

    SHIM = 0
    JOB = 1
    READINESS = 2
    TAKE_WORKSPACE = 3
    RETURN_WORKSPACE = 4
    OUTPUTS = 5
    RETURNS_TUPLE = 6


class PlannedArray(IntEnum):
    """The words that describe one input or output of a cached call."""

    BYTES = 0
    MAY_BE_OUT = 1
    """Whether the result may be written over this input."""
    RANK = 2
    SHAPE = 3
    DTYPE = 4


class CachedCall(NamedTuple):
    """All that is needed to repeat the calls of one form."""

    plan: Array
    sources: tuple[int | Array, ...]
    """Each input, or where it is among the values of the call."""
    guard: Callable[[], bool] | None
    """A test of whether the state that the call depends on is still the same."""
    held: object
    """The objects whose addresses are in the plan and the form, and which must stay alive."""


class InlineCache:
    """One function's cached calls, by their forms.

    The *values* of a call are a tuple: the array to write into or `None`, and then all else.
    """

    def __init__(self) -> None:
        from foveal.backends.llvm.routines import builtin  # Importing it starts LLVM.

        self._records: dict[bytes, CachedCall | bytes] = {}
        self.forget = self._records.clear
        self.run: Callable[[tuple[Any, ...]], Any] = builtin(
            "foveal.backends.cpu.routines.inline_cache:cached_call", (_addresses(), self._records)
        )
        """The native call. It gives the results; else the form, to `remember`; else `NO_FORM`."""

    def remember(
        self,
        form: bytes,
        values: Sequence[Any],
        call: NativeCall | None,
        inputs: Sequence[Array],
        results: Any,
        guard: Callable[[], bool] | None,
        further: Sequence[Array],
    ) -> None:
        """Learns from a call that has been made. Those inputs that are no values must be fixed.

        The `further` inputs are the very same arrays for as long as `guard` holds.
        """
        arrays = [id(each) for each in values[1:] if type(each) is np.ndarray]
        if len(set(arrays)) < len(arrays):
            return  # It cannot tell which of the two each input came from; another call may.
        if len(self._records) >= _MOST_FORMS:
            self.forget()
        sources = call and _sources(values, inputs)
        if not call or sources is None:
            self._records[form] = NO_FORM
            return
        if not all(map(is_dense, further)):
            return
        plan, held = _plan(call, [*inputs, *further], results)
        named = [each.dtype if type(each) is np.ndarray else each for each in values]
        self._records[form] = CachedCall(plan, (*sources, *further), guard, (held, named))


def flattened(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """The values, with the items of tuples and lists among them; empty if none, or too many."""
    flat = list(values)
    for number, each in enumerate(flat):
        if number and (mark := _MARKS.get(type(each))):
            if len(flat) + len(each) > _MOST_VALUES:
                return ()
            flat[number] = mark
            flat += len(each), *each
    return tuple(flat) if len(flat) > len(values) else ()


def _sources(values: Sequence[Any], inputs: Sequence[Array]) -> tuple[int | Array, ...] | None:
    """Each input's position among the values, or the input itself if it is none of them.

    That is `None` unless each array was dense, and was passed on once and as it is.
    """
    given = [n for n, each in enumerate(values) if type(each) is np.ndarray]
    places = {id(values[n]): n for n in given if n}
    sources = tuple(places.get(id(each), each) for each in inputs)
    passed = sorted(each for each in sources if isinstance(each, int))
    are_dense = all(map(is_dense, (*inputs, *(values[n] for n in given))))
    return sources if are_dense and passed == [n for n in given if n] else None


def _plan(call: NativeCall, inputs: Sequence[Array], results: Any) -> tuple[Array, object]:
    """The words of a `CallPlan`, and the objects whose addresses are in them."""
    outputs = results if (is_tuple := type(results) is tuple) else [results]
    workspaces = call.idle.pop, call.idle.append
    types = [(np.array(each.shape, np.intp), each.dtype) for each in outputs]
    words = [call.shim, address_of(call.job), call.readiness, *map(id, workspaces)]
    words += len(outputs), is_tuple
    for array, may_overwrite in zip(inputs, call.overwritable, strict=True):
        words += array.nbytes, may_overwrite and array.shape == outputs[0].shape, 0, 0, 0
    for array, (shape, dtype) in zip(outputs, types, strict=True):
        words += array.nbytes, 0, array.ndim, address_of(shape), id(dtype)
    return np.array(words, np.uintp), (call, workspaces, types)


@functools.cache
def _addresses() -> Array:
    addresses = [*map(python_function, FUNCTIONS), numpy_slot(NumPySlot.EMPTY), *map(id, OBJECTS)]
    return np.array(addresses, np.uintp)
