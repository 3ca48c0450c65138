"""What a run of a model is given: checked inputs, symbols for their extents, and random seeds."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np

from foveal.backends.device_array import DeviceArray
from foveal.core.dtypes import Array, as_array
from foveal.core.errors import InputError
from foveal.core.foreign import StandIn, borrowed
from foveal.core.forks import delaying_forks
from foveal.core.quantization import Quantized
from foveal.core.symbols import Symbols, symbols_for
from foveal.core.types import TensorSpec
from foveal.runtime.execute.executor import InputSignature, dimensions_of, native_dtype

if TYPE_CHECKING:
    from foveal.graph.trace.traced import Traced

LEAST_HINT = 16
"""The smallest size hint of any axis but the first.

In the first call an axis may be unusually short, as that of an empty key-value cache is.
"""


class Feed(NamedTuple):
    """The tensors of one call, in the order in which the network's region takes them."""

    tensors: list[Any]
    optional: tuple[str, ...] = ()
    """The names of the optional inputs among them."""


def in_order(specs: Sequence[TensorSpec], inputs: Sequence[Any]) -> Feed:
    """The feed for inputs that are given by position."""
    if len(inputs) != len(specs):
        names = [spec.name for spec in specs]
        raise InputError(f"the model takes {len(names)} inputs, {names}, not {len(inputs)}")
    return Feed(list(map(_checked_input, specs, inputs)))


def by_name(
    required: Sequence[TensorSpec], optional: Sequence[TensorSpec], inputs: Mapping[str, Any]
) -> Feed:
    """The feed for inputs that are given by name, among which may be optional ones."""
    names = [spec.name for spec in required]
    if not isinstance(inputs, Mapping):
        raise InputError(f"run takes a dict with the keys {names}")
    given = [] if len(inputs) == len(names) else [s for s in optional if s.name in inputs]
    fed = tuple(spec.name for spec in given)
    if set(inputs) != {*names, *fed}:
        raise InputError(f"the model's inputs are {names}, not {list(inputs)}")
    return Feed([_checked_input(spec, inputs[spec.name]) for spec in (*required, *given)], fed)


def destinations(specs: Sequence[TensorSpec], out: Mapping[str, Any]) -> list[Any]:
    """For each output, the array that is to hold it, or `None` if it is to be a new one."""
    names = [spec.name for spec in specs]
    if not isinstance(out, Mapping) or not out.keys() <= set(names):
        raise InputError(f"out must be a dict whose keys are among {names}")
    return [borrowed(out[name], "out") if name in out else None for name in names]


def _is_traced(given: object) -> TypeGuard[Traced]:
    return isinstance(given, StandIn) and not isinstance(given, DeviceArray)


def _checked_input(spec: TensorSpec, given: Any) -> Array | Traced | DeviceArray:
    """An input's tensor, if it has the type, shape and quantization that the file declares.

    Nothing is converted: codes and real values of the wrong type would run, and be wrong.
    """
    if type(given) is np.ndarray and given.dtype is spec.dtype and spec.admits(given.shape):
        return given
    holder = given.value if _is_traced(given) else given if isinstance(given, Quantized) else None
    stated = holder.quantization if holder else None
    if stated not in (None, spec.quantization):
        expected = spec.quantization or "no quantization"
        raise InputError(f"input {spec.name!r} has {expected}, not {stated}")
    tensor: Array | Traced | DeviceArray = given.codes if isinstance(given, Quantized) else given
    if not isinstance(tensor, StandIn):
        tensor = as_array(f"input {spec.name!r}", tensor)
    # To read a traced tensor's own shape would fix its symbolic dimensions.
    shape = tensor.value.shape if _is_traced(tensor) else tensor.shape
    if native_dtype(tensor) != spec.dtype or not spec.admits(shape):
        found = TensorSpec(spec.name, tensor.shape, tensor.dtype)
        raise InputError(f"input {spec.name!r} must be {spec}, not {found}")
    return tensor


def open_extents(specs: Sequence[TensorSpec], signature: InputSignature) -> Symbols:
    """A symbol for each extent that the file leaves open, and `None` for each other.

    Axes that the file gives one name share a symbol. Arrays beyond the specs are fixed.
    """
    kinds: list[Hashable] = []
    hints: list[int] = []
    for number, ((shape, _), spec) in enumerate(itertools.zip_longest(signature, specs)):
        for axis, extent in enumerate(shape):
            is_open = spec and (not spec.has_rank or spec.shape[axis] is None)
            name = spec and spec.axis_names and spec.axis_names[axis]
            kinds.append((name or (number, axis)) if is_open else None)
            hints.append(max(extent, LEAST_HINT if axis else 1))
    return symbols_for(dimensions_of(signature), kinds, hints)


class RandomStreams:
    """The source of each run's random stream: a seed and the run's number.

    `ops/nn/randomness.py` takes the two as one array. Without a seed, each run takes one from the
    system, so that forks and copies differ.
    """

    def __init__(self, seed: int | None, runs: int = 0) -> None:
        self._seed, self._runs = seed, runs
        self._counting = threading.Lock()

    def take(self) -> Array:
        """The stream of the next run, which it counts."""
        with delaying_forks(), self._counting:
            stream = self.peek()
            self._runs += 1
        return stream

    def peek(self) -> Array:
        """The stream of the next run, without counting it."""
        seed = int.from_bytes(os.urandom(8)) if self._seed is None else self._seed
        return np.array([seed, self._runs], np.uint64)

    def __reduce__(self) -> tuple[Any, ...]:
        return RandomStreams, (self._seed, self._runs)
