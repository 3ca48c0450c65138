"""Native code that is the same for every model, such as the thread pool's."""

from __future__ import annotations

import ctypes
import functools
import pkgutil
from collections.abc import Callable
from typing import Any

from foveal.backends.cpu.target import host_target
from foveal.backends.llvm.compiler import NativeFunction, compiler_for
from foveal.cache.keys import name_for
from foveal.core.abi import method_definition, python_function

_loaded: list[NativeFunction] = []


@functools.cache
def routine_address(writer: str) -> int:
    """`writer` is the "module:function" that gives its IR. A warm start does not import that."""
    target = host_target()

    def source() -> str:
        from foveal.backends.llvm.codegen import generate

        return generate(pkgutil.resolve_name(writer)(), target)

    _loaded.append(function := compiler_for(target).load_named(name_for(writer), source))
    return function.address


@functools.cache
def routine(writer: str, arity: int) -> Callable[..., int]:
    """It takes numbers, may return one, and runs without the interpreter's lock."""
    return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * arity)(routine_address(writer))


def builtin(writer: str, state: object) -> Callable[[Any], Any]:
    """It is given `state` and its one argument as objects, at no cost of conversion."""
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = kind(python_function("PyCFunction_NewEx"))
    made: Callable[[Any], Any] = new(_definition(writer), state, None)
    return made


@functools.cache
def _definition(writer: str) -> object:
    """It is kept, as the functions made from it hold only its address."""
    return method_definition(writer, routine_address(writer))
