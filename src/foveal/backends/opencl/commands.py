"""Issues a table of OpenCL calls from native code, so that a launch costs no Python."""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyopencl as cl

from foveal.backends.cpu import codegen
from foveal.backends.cpu.native import NativeFunction, compiler_for
from foveal.backends.cpu.target import host_target
from foveal.backends.opencl.failures import failure
from foveal.backends.opencl.forks import claim_driver
from foveal.core.dtypes import INDEX, INT32
from foveal.core.errors import DeviceError
from foveal.ir.arithmetic import cast, equal
from foveal.ir.builder import Builder
from foveal.ir.expr import Var
from foveal.ir.index import as_index
from foveal.ir.stmt import Kernel

_WORD = 8
_ROW = 10
"""A function and nine arguments. C's calling conventions let a function ignore the spare ones."""

Command = tuple[str | int, ...]
"""The name of an OpenCL function, and its arguments as numbers."""


class Commands:
    """Whatever their arguments point to must outlive them. One thread issues them at a time."""

    def __init__(self, commands: Sequence[Command]) -> None:
        self._table = np.zeros((len(commands), _ROW), np.uint64)
        for row, (name, *arguments) in zip(self._table, commands, strict=True):
            row[: 1 + len(arguments)] = _address_of(name), *arguments
        self._status = ctypes.c_int64()
        self._issue = functools.partial(
            _native()[0], self._table.ctypes.data, len(commands), ctypes.addressof(self._status)
        )

    def issue(self) -> None:
        claim_driver()
        self._issue()
        if self._status.value:
            raise failure("launching kernels", self._status.value)


def _issuer() -> Kernel:
    """`issue(table, count, outcome)` stops at the first call that fails, and leaves its status."""
    table, count, outcome = codegen.PARAMETERS[:3]
    code = Builder()
    status = code.variable(as_index(0))
    with code.loop(0, count) as number, code.if_(equal(status, 0)):
        row = table + number * _ROW * _WORD
        words = [code.query(Var("word"), "atomic_load", row + n * _WORD) for n in range(_ROW)]
        code.assign(status, cast(code.query(Var("status", INT32), "invoke", *words), INDEX))
    code.call("atomic_store", outcome, status)
    return code.finish()


@functools.cache
def _native() -> tuple[Callable[..., None], NativeFunction]:
    target = host_target()
    function = compiler_for(target).load(codegen.generate(_issuer(), target))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(function.address), function


@functools.cache
def _address_of(name: str) -> int:
    """The function that PyOpenCL calls: a preloaded one, else that of the loader which it links."""
    for library in (lambda: None, lambda: cl._cl.__file__, _system_loader):
        with suppress(AttributeError, OSError, TypeError):
            return ctypes.cast(getattr(ctypes.CDLL(library()), name), ctypes.c_void_p).value or 0
    raise DeviceError(f"the OpenCL library has no {name}")


def _system_loader() -> str | None:
    return ctypes.util.find_library("OpenCL")
