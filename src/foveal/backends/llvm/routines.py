"""Loads routines: native code that is the same for every model, such as the thread pool's.

A routine is named by its *writer*, the "module:function" that returns its IR, so that a warm start
finds it in the cache without importing that. It is scalar code, for the host's baseline.
"""

from __future__ import annotations

import ctypes
import functools
import pkgutil
from collections.abc import Callable
from typing import Any

from foveal.backends.llvm.compiler import NativeFunction, compiler_for, host_triple
from foveal.backends.llvm.object_code import Machine
from foveal.cache.keys import name_for
from foveal.core.abi import method_definition, python_function

_loaded: list[NativeFunction] = []


@functools.cache
def routine_address(writer: str) -> int:
    """The address of a routine, which stays loaded."""
    machine = Machine(host_triple())

    def source() -> str:
        from foveal.backends.llvm.routine_builder import generate

        return generate(pkgutil.resolve_name(writer)(), machine)

    _loaded.append(function := compiler_for(machine).load_named(name_for(writer), source))
    return function.address


@functools.cache
def routine(writer: str, arity: int) -> Callable[..., int]:
    """A routine as a function of integers, which runs without the interpreter's lock."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * arity)(routine_address(writer))


def builtin(writer: str, state: object) -> Callable[[Any], Any]:
    """A routine as a built-in function, which gets `state` and its one argument as objects."""
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = kind(python_function("PyCFunction_NewEx"))
    made: Callable[[Any], Any] = new(_definition(writer), state, None)
    return made


@functools.cache
def _definition(writer: str) -> object:
    """The routine's `PyMethodDef`, which must live on: its functions hold only its address."""
    return method_definition(writer, routine_address(writer))
