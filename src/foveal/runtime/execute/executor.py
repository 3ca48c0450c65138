"""`Executor`: allocates the arrays of a run, and calls a program's segments in turn."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import repeat, starmap
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from foveal.backends.cpu.runner.native_call import HasNativeCall, NativeCall
from foveal.backends.device_array import (
    AnyArray,
    DeviceArray,
    Memory,
    assign,
    copy_to,
    hand_on_checks,
    overlap,
)
from foveal.backends.protocol import Executable, WorksInPlace
from foveal.core.arrays import place_of
from foveal.core.dtypes import Array, as_dtype, is_dense
from foveal.core.errors import InputError
from foveal.core.index_checks import NO_STRAY_INDEX, IndexRule, require_no_stray_index
from foveal.core.types import TensorType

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


class BoundSegment(NamedTuple):
    """A segment at one call's dimensions, and the slots of the arrays that it reads and writes."""

    executable: Executable
    reads: Sequence[int]
    writes: Sequence[int]
    call: Executable
    """The executable, made to take arrays on the program's device."""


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
        self._results = [(r[0], tuple(map(size, r[1])), r[3]) for r in io_binding.results]
        """The source, shape and `is_own` of each `ResultSlot`."""
        self._is_one_call = io_binding.is_one_call

    @functools.cached_property
    def io_binding(self) -> IoBinding:
        """The I/O binding with this call's sizes."""
        return self._symbolic_binding.mapped(self._size)

    @functools.cached_property
    def _own_slots(self) -> list[int | None]:
        """For each result, the array that can be returned as it is, if there is one."""
        return [cast(int, source) if is_own else None for source, _, is_own in self._results]

    @functools.cached_property
    def _result_types(self) -> list[TensorType]:
        return [TensorType(tuple(r.shape), as_dtype(r.dtype)) for r in self.io_binding.results]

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
        for _, reads, writes, call in self._compiled:
            call([arrays[slot] for slot in reads], [arrays[slot] for slot in writes])
        results: list[Any] = []
        for source, shape, is_own in self._results:
            held = arrays[source] if isinstance(source, int) else source
            results.append((held if is_own else copy_to(self._device, held)).reshape(shape))
        if self._device:
            found = [(arrays[slot], rule) for slot, rule in self.io_binding.checks]
            hand_on_checks(inputs, results, found)
        elif any(
            arrays[slot].item() != NO_STRAY_INDEX for slot, _ in self._symbolic_binding.checks
        ):
            for slot, rule in self.io_binding.checks:
                require_no_stray_index(arrays[slot], rule)
        return results

    def run_into(self, inputs: Sequence[Array], out: Sequence[Array]) -> list[Array]:
        """As `run`, with the results in `out`.

        Kernels write straight into an array of `out` if it is dense and that harms no input.
        """
        _check_destinations(out, self._result_types)
        if self._is_one_call and all(map(self._can_write, out, repeat(inputs))):
            return self.run(inputs, list(out))
        direct = {
            slot: target
            for slot, target in zip(self._own_slots, out, strict=True)
            if slot is not None and self._can_write(target, inputs)
        }
        types = enumerate(self._made_types, len(inputs))
        made = [
            direct[slot].reshape(shape) if slot in direct else self._empty(shape, dtype)
            for slot, (shape, dtype) in types
        ]
        for slot, target, result in zip(self._own_slots, out, self.run(inputs, made), strict=True):
            if slot not in direct:
                assign(target, result)
        return list(out)

    def _can_write(self, target: AnyArray, inputs: Sequence[Array]) -> bool:
        """Whether kernels may write straight into `target` while they read these inputs."""
        if isinstance(target, DeviceArray):
            return target.memory is self._device and not any(overlap(target, x) for x in inputs)
        if self._device or not is_dense(target):
            return False
        for number, array in enumerate(inputs):
            if np.may_share_memory(array, target) and not (
                self._may_overwrite(number) and place_of(array) == place_of(target)
            ):
                return False
        return True

    @property
    def _only(self) -> object:
        """The one executable that takes the inputs and makes the results, if there is one."""
        return self._compiled[0].executable if self._is_one_call else None

    @functools.cached_property
    def _may_overwrite(self) -> Callable[[int], bool]:
        only = self._only
        return only.may_overwrite if isinstance(only, WorksInPlace) else lambda number: False

    def native_call(self) -> NativeCall | None:
        """The whole run as one native call, for the inline cache, if it is one."""
        only = self._only
        return only.native_call() if isinstance(only, HasNativeCall) and not self._device else None


def _check_destinations(out: Sequence[AnyArray], outputs: Sequence[TensorType]) -> None:
    if len(out) != len(outputs):
        raise InputError(f"out must hold {len(outputs)} array(s), not {len(out)}")
    for number, (target, output) in enumerate(zip(out, outputs, strict=True)):
        is_writable = isinstance(target, np.ndarray) and target.flags.writeable
        if not (is_writable or isinstance(target, DeviceArray)):
            raise InputError(f"out must be a writable array of {output}")
        if target.shape != output.shape or native_dtype(target) != output.dtype.numpy:
            found = TensorType(target.shape, as_dtype(target.dtype))
            raise InputError(f"out must be {output}, not {found}")
        if number and any(overlap(target, other) for other in out[:number]):
            raise InputError("the arrays of out must not overlap each other")
