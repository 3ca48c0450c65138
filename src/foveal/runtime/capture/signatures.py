"""What of each argument belongs to a call's signature, and what is left to the guards."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from foveal.backends.device_array import DeviceArray
from foveal.core.dtypes import as_array
from foveal.core.quantization import Quantized
from foveal.graph.trace.deferred import Deferred
from foveal.graph.trace.traced import Traced
from foveal.ir.shapes import Dim
from foveal.runtime.capture.recording import TENSORS
from foveal.runtime.capture.trees import is_named_tuple
from foveal.runtime.guards import is_immutable


def describe(arrays: list[Any], guarded: list[Any] | None, leaf: Any) -> Hashable | None:
    """A leaf's part of a signature, or `None` where that is the leaf itself.

    A tensor is appended to `arrays`. A float or an object is appended to `guarded`, if that is
    given, and the signature then does not keep it alive.
    """
    array, quantization = (
        (leaf.codes, leaf.quantization) if isinstance(leaf, Quantized) else (leaf, None)
    )
    if isinstance(array, Traced | Dim):
        return Traced
    if not isinstance(array, TENSORS):
        return None if guarded is None else _describe_guarded(guarded, leaf)
    device = array.memory if isinstance(array, DeviceArray) else None
    arrays.append(array := array if device else as_array("an array", array))
    return array.shape, array.dtype.num, quantization, device


def describe_without_extents(guarded: list[Any] | None, leaf: Any) -> Hashable | None:
    """As `describe`, but equal for tensors that differ only in their extents."""
    described: Any = describe([], guarded, leaf)
    return (len(described[0]), *described[1:]) if isinstance(leaf, TENSORS) else described


def identity_of(args: Sequence[Any]) -> int | None:
    """The `id` of a method's instance, or `None` if it hashes by value and so shares programs."""
    if not args or isinstance(args[0], TENSORS) or type(args[0]) in (tuple, list, dict):
        return None
    try:
        return id(args[0]) if hash(args[0]) == object.__hash__(args[0]) else None
    except TypeError:
        return id(args[0])


def _describe_guarded(guarded: list[Any], leaf: Any) -> Hashable | None:
    """A signature's entry for what is no tensor. What the guards check goes into `guarded`."""
    kind: Any = type(leaf)
    if kind is float:
        guarded.append(leaf)
        return float
    if kind is Deferred:
        leaf.refuse_to_be_used()
    if is_named_tuple(leaf):
        guarded.append(kind)  # It may have methods and attributes.
        return None
    if kind is dict:
        guarded += (key for key in leaf if not is_immutable(key))
    if kind in (tuple, list, dict, set, bytearray) or is_immutable(leaf):
        return None
    guarded.append(leaf)
    return (kind,)
