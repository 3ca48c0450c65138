"""Which values cannot change, and which code outside the user's gives the same for the same.

What is not listed here, and cannot be looked into, is taken to be impure.
"""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from foveal.core.quantization import Quantization
from foveal.core.types import TensorSpec

_IMMUTABLE_TYPES = frozenset(
    {type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range}
    | {Quantization, TensorSpec}
)

_TRUSTED_PACKAGES = frozenset(
    {"foveal", "numpy", "logging", "warnings", "_py_warnings", "importlib", "_frozen_importlib"}
)
"""Packages whose Python is not followed: it reads only its arguments, or bears on no result."""

_PURE_PACKAGES = _TRUSTED_PACKAGES | frozenset(
    {"builtins", "math", "cmath", "itertools", "operator", "_operator", "functools", "_functools"}
    | {"collections", "_collections", "_bisect", "_heapq", "_struct", "_abc", "_warnings"}
    | {"types", "typing", "_typing", "weakref", "_weakref", "re", "decimal"}
)

_IMPURE_MODULES = (
    "numpy.random",
    "foveal.formats",
    "foveal.interop",
    "foveal.loading",
    "importlib",
)

_IMPURE_NAMES = {
    "builtins": {"open", "input", "id", "eval", "exec", "__import__"}
    | {"getattr", "hasattr", "vars", "dir", "globals", "locals"},
    "operator": {"attrgetter", "methodcaller"},
    "numpy": {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "datetime64"},
}
"""Functions that read files, the clock, or state that the calling code does not name."""

_STATELESS_TYPES = (
    "builtins.classmethod_descriptor",
    "builtins.getset_descriptor",
    "builtins.member_descriptor",
    "builtins.method_descriptor",
    "builtins.wrapper_descriptor",
    "_collections._tuplegetter",
    "collections._tuplegetter",
    "datetime.",
    "decimal.Decimal",
    "foveal.core.limits.Limits",
    "foveal.graph.trace.traced.Traced",
    "numpy.finfo",
    "numpy.iinfo",
    "numpy.lib._index_tricks_impl.",
    "numpy.ufunc",
    "operator.itemgetter",
    "re.Pattern",
    "types.GenericAlias",
    "types.UnionType",
    "typing.",
)

_LOGGING_METHODS = {"debug", "info", "warning", "error", "exception", "critical", "log"}

_NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_IS_HEAP_TYPE = 1 << 9


def full_name(kind: type) -> str:
    """A class's dotted name, by which it is recognised without being imported."""
    return f"{kind.__module__}.{kind.__name__}"


def is_immutable(value: Any) -> bool:
    """Whether it, and all that it holds, stays as it is."""
    kind = type(value)
    if kind in (tuple, frozenset):
        return all(map(is_immutable, value))
    if kind is slice:
        return is_immutable((value.start, value.stop, value.step))
    return kind in _IMMUTABLE_TYPES or issubclass(kind, np.number | np.bool | np.dtype)


def is_trusted(module: object) -> bool:
    """Whether the module of this name is one whose Python need not be followed."""
    return str(module).partition(".")[0] in _TRUSTED_PACKAGES


def impurity_of(module: object, name: str) -> str | None:
    """Why a native or trusted function or class is impure, or `None` if it is pure."""
    package = str(module).partition(".")[0]
    is_pure = (
        package in _PURE_PACKAGES
        and not str(module).startswith(_IMPURE_MODULES)
        and name not in _IMPURE_NAMES.get(package, ())
    )
    return None if is_pure else f"it uses {module}.{name}, which may give something else each time"


def is_stateless(kind: type) -> bool:
    """Whether nothing within its instances bears on a result, or can change."""
    return full_name(kind).startswith(_STATELESS_TYPES)


def is_log(value: Any, method: str) -> bool:
    """Whether calling the method only adds to a log, and so bears on no result."""
    if method in _LOGGING_METHODS:
        return "logging.Logger" in map(full_name, type(value).__mro__)
    return type(value) is list and method == "append"


def is_native(kind: type) -> bool:
    """Whether the class is written in C, so that its instances may have state out of sight."""
    members = vars(kind)
    return (
        not kind.__flags__ & _IS_HEAP_TYPE
        or type(members.get("__new__")) is types.BuiltinFunctionType
        or any(type(m) in _NATIVE_METHODS and m.__objclass__ is kind for m in members.values())
    )
