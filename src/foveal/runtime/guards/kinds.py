"""The kinds of object that guards can look into."""

from __future__ import annotations

import functools
import types
import typing
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from foveal.backends.device_array import DeviceArray
from foveal.core.quantization import Quantized
from foveal.runtime.guards.observer import Wrapper
from foveal.runtime.guards.purity import full_name, is_native, is_stateless, is_trusted

MAPPINGS = (dict, OrderedDict, defaultdict, types.MappingProxyType)
COLLECTIONS = (*MAPPINGS, list, tuple, set, frozenset, deque)

PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    types.MethodWrapperType: ("__self__", "__name__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    Quantized: ("codes", "quantization"),
}
"""The attributes that native code, or Foveal's, reads of the instances of these."""

_PLAIN = {object, types.SimpleNamespace, typing.Generic}
_IMMUTABLE_BASES = {int, float, str, bytes}


def is_array(value: Any) -> bool:
    """Whether it is an array whose bytes are all its state: no mask, and no objects."""
    kind = type(value)
    return kind is DeviceArray or (kind in (np.ndarray, np.memmap) and not value.dtype.hasobject)


def is_leaf(value: Any) -> bool:
    """Whether it is a float or an array, which may become a program's input."""
    return type(value) is float or issubclass(type(value), np.floating) or is_array(value)


def is_model(value: Any) -> bool:
    return full_name(type(value)) == "foveal.runtime.api.model.Model"


def is_foreign(kind: type) -> bool:
    """Whether the class is native or trusted, so that its code is not followed."""
    return is_native(kind) or is_trusted(kind.__module__)


def is_transparent(base: type) -> bool:
    """Whether all the state that a foreign class gives its instances can be guarded."""
    known = _PLAIN, _IMMUTABLE_BASES, PARTS, COLLECTIONS
    return any(base in each for each in known) or is_stateless(base)


def is_plain_object(value: Any) -> bool:
    """Whether its attributes are all that there is to it."""
    kind = type(value)
    return kind is not object and all(b in _PLAIN or not is_foreign(b) for b in kind.__mro__)


def has_attributes(value: Any) -> bool:
    """Whether its attributes are the user's to set."""
    kind = type(value)
    if issubclass(kind, type):
        return not is_foreign(value)
    if kind is types.FunctionType:
        return not is_trusted(value.__globals__.get("__name__"))
    if issubclass(kind, Wrapper):
        return bool(value.wrapped_attributes)
    is_open = kind is types.SimpleNamespace or is_model(value)
    return is_open or not (is_foreign(kind) or is_stateless(kind))
