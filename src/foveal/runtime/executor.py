"""Runs compiled segments in turn. It needs no graph, so it can come from the cache."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from foveal.backends.binaries import Loaded
from foveal.backends.device_array import DeviceArray, Memory, copy_to
from foveal.backends.protocol import Executable, Storable
from foveal.core.dtypes import Array

Signature: TypeAlias = tuple[tuple[tuple[int, ...], np.dtype[np.generic]], ...]


def signature_of(arrays: Sequence[Array]) -> Signature:
    return tuple([(array.shape, native_dtype(array)) for array in arrays])


def native_dtype(array: Array) -> np.dtype[np.generic]:
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")


class Bound(NamedTuple):
    """A compiled segment, and which of a run's arrays it reads and writes."""

    executable: Executable
    reads: Sequence[int]
    writes: Sequence[int]
    call: Executable
    """The executable, made to take the arrays of the program's home."""
    key: str | None = None
    """Its name in the cache."""


class Result(NamedTuple):
    source: int | Array
    """One of the run's arrays, or a constant."""
    shape: Sequence[int]
    is_own: bool
    """Whether that array can be returned as it is."""


class Wiring(NamedTuple):
    """A run's arrays are its inputs, and then all that the segments hand on or back."""

    made: Sequence[tuple[Sequence[int], str]]
    """The shape and type of each of the latter."""
    results: Sequence[Result]
    is_one_call: bool
    """Whether one segment takes the inputs and makes the results, in order."""
    shares: Sequence[tuple[str, str, int]]
    """Each segment's back end and device, and how many operators it has."""


class Executor:
    def __init__(
        self, wiring: Wiring, home: Memory | None, compiled: list[Bound] | None = None
    ) -> None:
        """Without `compiled`, a subclass must provide `compile`."""
        self.wiring, self._home, self._compiled = wiring, home, compiled
        self._empty: Callable[..., Any] = functools.partial(DeviceArray, home) if home else np.empty
        self._made_shapes = [tuple(shape) for shape, _ in wiring.made]
        self._made_dtypes = [np.dtype(dtype) for _, dtype in wiring.made]
        self._is_one_call = wiring.is_one_call

    def compile(self) -> list[Bound]:
        assert self._compiled is not None
        return self._compiled

    @property
    def code(self) -> list[Loaded]:
        """The kernels that it has compiled so far."""
        executables: list[object] = [bound.executable for bound in self._compiled or ()]
        storable = [each for each in executables if isinstance(each, Storable)]
        return [code for each in storable for code in each.snapshot().code]

    def run(self, inputs: Sequence[Array], made: list[Array] | None = None) -> list[Array]:
        """Takes arrays of the graph's input types. Every array returned is a new one."""
        if made is None:
            made = list(map(self._empty, self._made_shapes, self._made_dtypes))
        compiled = self._compiled or self.compile()
        if not self._is_one_call:
            return self._run_in_parts(compiled, [*inputs, *made])
        compiled[0].call(inputs, made)
        return made

    def _run_in_parts(self, compiled: Sequence[Bound], arrays: list[Any]) -> list[Array]:
        for _, reads, writes, call, _ in compiled:
            call([arrays[slot] for slot in reads], [arrays[slot] for slot in writes])
        results: list[Any] = []
        for source, shape, is_own in self.wiring.results:
            held = arrays[source] if isinstance(source, int) else source
            results.append((held if is_own else copy_to(self._home, held)).reshape(shape))
        return results
