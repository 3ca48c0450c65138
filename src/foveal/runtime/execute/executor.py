"""`Executor`: allocates the arrays of a run, and calls a program's segments in turn."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from itertools import starmap
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from foveal.backends.cpu.runner.native_call import HasNativeCall, NativeCall
from foveal.backends.device_array import (
    AnyArray,
    DeviceArray,
    Memory,
    assign,
    copy_to,
    hand_on_checks,
    overlapping,
)
from foveal.core.arrays import place_of
from foveal.core.dtypes import Array, as_dtype, is_dense
from foveal.core.errors import InputError
from foveal.core.index_checks import NO_STRAY_INDEX, IndexRule, require_no_stray_index
from foveal.core.types import TensorType
from foveal.runtime.execute.wiring import BoundSegment, Wiring, run_segments

InputSignature: TypeAlias = tuple[tuple[tuple[int, ...], np.dtype[np.generic]], ...]
"""The shape and the element type of each of some arrays."""


def signature_of(arrays: Sequence[Array]) -> InputSignature:
    return tuple([(array.shape, native_dtype(array)) for array in arrays])


def dimensions_of(signature: InputSignature) -> tuple[int, ...]:
    """A call's dimensions: the extents of all its arrays, end to end."""
    return tuple([extent for shape, _ in signature for extent in shape])


def native_dtype(array: Any) -> np.dtype[np.generic]:
    """An array's element type, in this machine's byte order."""
    dtype: np.dtype[np.generic] = array.dtype
    return dtype if dtype.isnative else dtype.newbyteorder("=")


class ResultSlot(NamedTuple):
    """Where one result of a program comes from, with its shape and type."""

    source: int | Array
    """The slot of one of the run's arrays, or a constant."""
    shape: Sequence[int]
    dtype: str
    is_own: bool
    """Whether that array can be returned without a copy."""


class IoBinding(NamedTuple):
    """How a program's inputs, segments and results are connected.

    A run's arrays have numbered *slots*: first its inputs, and then the outputs of each segment.
    """

    made: Sequence[tuple[Sequence[int], str]]
    """The shape and the type of each output of a segment."""
    results: Sequence[ResultSlot]
    is_one_call: bool
    """Whether one segment takes the inputs and makes the results, in order."""
    placements: Sequence[tuple[str, str, int]]
    """Each segment's back end and device, and how many operators it has."""
    checks: Sequence[tuple[int, IndexRule]]
    """The slot of each array that may report an index out of range, and the rule for that."""

    def mapped(self, convert: Callable[[int], int]) -> IoBinding:
        """A copy with `convert` applied to each size.

        It also takes the lists that the cache gives.
        """

        def each(sizes: Sequence[int]) -> tuple[int, ...]:
            return tuple(map(convert, sizes))

        return self._replace(
            made=[(each(shape), dtype) for shape, dtype in self.made],
            results=[ResultSlot(r[0], each(r[1]), r[2], r[3]) for r in self.results],
            checks=[(n, IndexRule(rule[0], *map(each, rule[1:]))) for n, rule in self.checks],
        )


class Executor:
    """A compiled program at one call's dimensions, ready to run."""

    def __init__(
        self,
        io_binding: IoBinding,
        sizes: Sequence[int],
        device: Memory | None,
        compiled: Sequence[BoundSegment],
    ) -> None:
        """Each size in `io_binding` is an index into `sizes`."""
        self._symbolic_binding, self._device, self._compiled = io_binding, device, compiled
        self._size = size = sizes.__getitem__
        self._empty: Callable[..., Any] = (
            functools.partial(DeviceArray, device) if device else np.empty
        )
        self._made_types = [(tuple(map(size, s)), np.dtype(dtype)) for s, dtype in io_binding.made]
        self.results = [(r[0], tuple(map(size, r[1])), r[3]) for r in io_binding.results]
        """The source, shape and `is_own` of each `ResultSlot`."""
        self._is_one_call = io_binding.is_one_call

    @functools.cached_property
    def io_binding(self) -> IoBinding:
        """The I/O binding with this call's sizes."""
        return self._symbolic_binding.mapped(self._size)

    @functools.cached_property
    def wiring(self) -> Wiring:
        returned = {source for source, _, _ in self.results if isinstance(source, int)}
        checked = {slot for slot, _ in self._symbolic_binding.checks}
        return Wiring(self._compiled, returned, checked)

    @property
    def device(self) -> Memory | None:
        """The memory that its inputs and results are in. `None` is the host's."""
        return self._device

    def run(self, inputs: Sequence[Array], made: list[Array] | None = None) -> list[Array]:
        """The results, as new arrays, for arrays of the program's input types.

        The segments write into `made`, if that is given.
        """
        if made is None:
            made = [*starmap(self._empty, self._made_types)]
        if not self._is_one_call:
            return self._run_segments(inputs, made)
        self._compiled[0].call(inputs, made)
        if self._device:
            hand_on_checks(inputs, made)
        return made

    def _run_segments(self, inputs: Sequence[Array], made: Sequence[Array]) -> list[Array]:
        arrays: list[Any] = [*inputs, *made]
        run_segments(self._compiled, arrays)
        results: list[Any] = []
        for source, shape, is_own in self.results:
            held = arrays[source] if isinstance(source, int) else source
            results.append((held if is_own else copy_to(self._device, held)).reshape(shape))
        if self._device:
            found = [(arrays[slot], rule) for slot, rule in self.io_binding.checks]
            hand_on_checks(inputs, results, found)
        elif any(
            arrays[slot].item() != NO_STRAY_INDEX for slot, _ in self._symbolic_binding.checks
        ):
            self.check_indices(arrays)
        return results

    def check_indices(self, arrays: Sequence[Any]) -> None:
        """Raises if the run that has these arrays has found an index out of range."""
        for slot, rule in self.io_binding.checks:
            require_no_stray_index(arrays[slot], rule)

    def allocate(self, first_slot: int, given: Mapping[int, Any]) -> list[Any]:
        """An array for each output of a segment: a new one, unless its slot has one `given`."""
        return [
            given[slot].reshape(shape) if slot in given else self._empty(shape, dtype)
            for slot, (shape, dtype) in enumerate(self._made_types, first_slot)
        ]

    def run_into(self, inputs: Sequence[Array], out: Sequence[Any]) -> list[Array]:
        """As `run`, with the results in `out`. One whose place there is `None` is a new array.

        Kernels write straight into an array of `out` if it is dense and that harms no input.
        """
        self.check_destinations(out)
        direct = {
            source: target
            for target, (source, _, is_own) in zip(out, self.results, strict=True)
            if is_own and isinstance(source, int) and self._is_within_reach(target)
        }
        for number, other in overlapping(out, inputs):
            source, slot = self.results[number][0], other - len(out)
            if slot < 0:
                raise InputError("the arrays of out must not overlap each other")
            if isinstance(source, int) and direct.get(source) is out[number]:
                is_donor = (slot, source) in self.wiring.aliases
                if not (is_donor and _are_same(inputs[slot], out[number])):
                    del direct[source]
        results = self.run(inputs, self.allocate(len(inputs), direct))
        written = set(map(id, direct.values()))
        for target, result in zip(out, results, strict=True):
            if target is not None and id(target) not in written:
                assign(target, result)
        return [new if target is None else target for target, new in zip(out, results, strict=True)]

    def _is_within_reach(self, target: AnyArray | None) -> bool:
        """Whether kernels can write straight into an array."""
        if isinstance(target, DeviceArray):
            return target.memory is self._device
        return target is not None and not self._device and is_dense(target)

    def check_destinations(self, out: Sequence[Any]) -> None:
        """Raises unless each result fits its array of `out`, if it has one."""
        if len(out) != len(self.results):
            raise InputError(f"out must hold {len(self.results)} array(s), not {len(out)}")
        declared = zip(out, self.results, self._symbolic_binding.results, strict=True)
        for target, (_, shape, _), (_, _, dtype, _) in declared:
            is_writable = isinstance(target, np.ndarray) and target.flags.writeable
            if is_writable or isinstance(target, DeviceArray):
                if target.shape != shape or native_dtype(target) != dtype:
                    found = TensorType(target.shape, as_dtype(target.dtype))
                    raise InputError(
                        f"out must be {TensorType(shape, as_dtype(dtype))}, not {found}"
                    )
            elif target is not None:
                wanted = TensorType(shape, as_dtype(dtype))
                raise InputError(f"out must be a writable array of {wanted}")

    def native_call(self) -> NativeCall | None:
        """The whole run as one native call, for the inline cache, if it is one."""
        only = self._compiled[0].executable if self._is_one_call else None
        return only.native_call() if isinstance(only, HasNativeCall) and not self._device else None


Finish: TypeAlias = Callable[[Executor, Sequence[Any]], list[Any]]
"""A way to run a model's last program: from its executor and its inputs, to the results."""


def _are_same(array: Any, other: Any) -> bool:
    """Whether two arrays that overlap are views of the same elements."""
    if isinstance(array, DeviceArray):
        return bool(array.shape == other.shape)
    return array is other or place_of(array) == place_of(other)
