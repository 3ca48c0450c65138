"""Issues a table of OpenCL calls from native code, so that a launch costs no Python."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyopencl as cl

from foveal.backends.llvm.routines import routine
from foveal.backends.opencl.driver.failures import failure
from foveal.backends.opencl.driver.forks import claim_driver
from foveal.core.dtypes import Array
from foveal.core.errors import DeviceError

ROW = 10
"""The words in a row: a function and nine arguments, of which C lets it ignore the spare ones."""

Command = tuple[str | int, ...]
"""The name of an OpenCL function, and its arguments as numbers."""


def table_of(commands: Sequence[Command]) -> Array:
    """The commands as rows of words, with each function's address in place of its name."""
    rows = [(_address_of(name), *rest, *[0] * (ROW - 1 - len(rest))) for name, *rest in commands]
    return np.array(rows, np.uint64).reshape(-1, ROW)


class Commands:
    """Tables of OpenCL calls that one native call issues in order.

    Whatever their arguments point to must outlive them. One thread issues them at a time.
    """

    def __init__(self, *tables: Array) -> None:
        self._table = np.concatenate(tables)
        self._status = ctypes.c_int64()
        issue = routine("foveal.backends.opencl.issuer:issuer", 3)
        self._issue = functools.partial(
            issue, self._table.ctypes.data, len(self._table), ctypes.addressof(self._status)
        )

    def issue(self) -> None:
        claim_driver()
        self._issue()
        if self._status.value:
            raise failure("launching kernels", self._status.value)


@functools.cache
def _address_of(name: str) -> int:
    """The address of the very function that PyOpenCL calls, as another may refuse its handles."""
    for library in _libraries():
        with suppress(AttributeError, OSError, TypeError):
            return ctypes.cast(getattr(ctypes.CDLL(library), name), ctypes.c_void_p).value or 0
    raise DeviceError(f"the OpenCL library has no {name}")


def _libraries() -> Iterator[str | None]:
    """The places to look in: what is preloaded, what PyOpenCL links, and the system's loader."""
    yield None
    yield cl._cl.__file__
    # Windows does not search a library's dependencies, so the wheel's own loader is named.
    yield from map(str, Path(cl.__file__).parents[1].glob("pyopencl.libs/opencl*.dll"))
    yield ctypes.util.find_library("OpenCL")
