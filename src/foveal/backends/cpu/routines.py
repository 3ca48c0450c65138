"""Native code that is the same for every model, such as the thread pool's."""

from __future__ import annotations

import ctypes
import functools
import pkgutil
from collections.abc import Callable

from foveal.backends.cpu.native import NativeFunction, compiler_for
from foveal.backends.cpu.target import host_target
from foveal.cache.keys import name_for


def routine(writer: str, arity: int) -> Callable[..., None]:
    """`writer` is the "module:function" that gives its IR. A warm start does not import that."""
    return _loaded(writer, arity)[0]


@functools.cache
def _loaded(writer: str, arity: int) -> tuple[Callable[..., None], NativeFunction]:
    target = host_target()

    def source() -> str:
        from foveal.backends.cpu.codegen import generate

        return generate(pkgutil.resolve_name(writer)(), target)

    function = compiler_for(target).load_named(name_for(writer), source)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(function.address), function
