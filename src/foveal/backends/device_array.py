"""Arrays that stay in a device's memory from one call to the next."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from foveal.core.abi import address_of
from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.core.foreign import DLPACK_HOST, StandIn
from foveal.core.index_checks import IndexRule, require_no_stray_index


class Memory(Hashable, Protocol):
    """A device's memory. Transfers and kernels take effect in the order that they were given."""

    backend: str
    """The name that opens a back end on this device."""

    def allocate(self, size: int) -> Any:
        """A block of this many bytes, which is held for as long as the object lives."""

    def pinned(self, size: int) -> Array:
        """Bytes on the host that the device can reach without the processor's help."""

    def write(self, block: Any, array: Array) -> None:
        """Copies an array to a block. Once it returns, the array may change."""

    def read(self, transfers: Sequence[tuple[Any, Array]]) -> None:
        """Fills each dense array from its block, and waits for that."""

    def synchronize(self) -> None:
        """Waits for every transfer and kernel that has been given."""


class DeviceArray(StandIn):
    """A dense array on a device. Kernels may still be writing it; `np.asarray` waits for them."""

    def __init__(
        self, memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any], block: Any = None
    ) -> None:
        self.memory, self.shape, self.dtype = memory, shape, dtype
        self.block = block or memory.allocate(math.prod(shape) * dtype.itemsize)
        self.checks: list[IndexCheck] = []
        """The index checks of the runs that it came from. A read makes them, so no run waits."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def reshape(self, *shape: Any) -> DeviceArray:
        """The same memory under another shape."""
        if shape == (self.shape,):
            return self
        try:
            reshaped = np.broadcast_to(False, self.shape).reshape(*shape)
        except (TypeError, ValueError) as error:
            raise InputError(f"reshape: {error}") from None
        view = DeviceArray(self.memory, reshaped.shape, self.dtype, self.block)
        view.checks = self.checks
        return view

    def settle(self) -> None:
        """Raises if a run that it came from met an index out of range. This may wait for it."""
        _settle(self.checks)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on a device cannot be read without a copy")
        self.settle()
        array = np.empty(self.shape, self.dtype)
        self.memory.read([(self.block, array)])
        return array if dtype is None else array.astype(dtype, copy=False)

    def __dlpack__(self, *, copy: bool | None = None, **request: Any) -> Any:
        """A copy on the host, since neither NumPy nor PyTorch can take an OpenCL buffer."""
        if copy is False:
            raise BufferError("an array on a device cannot be exported without a copy")
        return np.asarray(self).__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_HOST

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}{list(self.shape)} on {self.memory.backend})"


AnyArray: TypeAlias = Array | DeviceArray
IndexCheck: TypeAlias = tuple[DeviceArray, IndexRule]
"""A check that is still to be made: the arguments of `require_no_stray_index`."""

_MOST_PENDING_CHECKS = 32
"""A bound for loops that feed their results back in, and never read them."""


def _settle(checks: list[IndexCheck]) -> None:
    for each in checks:
        require_no_stray_index(*each)
    checks.clear()


def hand_on_checks(
    inputs: Sequence[AnyArray], results: Sequence[Any], own: Sequence[IndexCheck] = ()
) -> None:
    """Gives a run's results on a device its own checks, and those of its inputs."""
    checks = [*own]
    for each in inputs:
        if isinstance(each, DeviceArray) and each.checks:
            checks = list(dict.fromkeys([*each.checks, *checks]))
    if len(checks) > _MOST_PENDING_CHECKS:
        _settle(checks)
    for result in results:
        result.checks[:] = checks


def copy_to(memory: Memory | None, array: AnyArray) -> AnyArray:
    """A dense copy on a device, or with `None` on the host."""
    source = np.asarray(array)
    dtype = source.dtype.newbyteorder("=")
    if memory is None:
        return np.array(source, dtype, order="C")
    copy = DeviceArray(memory, source.shape, dtype)
    memory.write(copy.block, source)
    return copy


def assign(target: AnyArray, source: AnyArray) -> None:
    """Copies one array into another, wherever each of them is."""
    if isinstance(target, DeviceArray):
        target.memory.write(target.block, np.asarray(source))
        target.checks.clear()
    else:
        target[...] = source


def overlapping(
    targets: Sequence[AnyArray | None], others: Sequence[AnyArray]
) -> Iterator[tuple[int, int]]:
    """Each pair of a target and a later array that share memory, numbered through both lists.

    It sweeps through memory, as a decoder has too many arrays to compare each with each.
    """
    arrays: list[Any] = [*targets, *others]
    spans = sorted((*_span_of(x), n) for n, x in enumerate(arrays) if x is not None and x.size)
    open_spans: list[tuple[int, int]] = []
    for start, end, number in spans:
        open_spans = [each for each in open_spans if each[0] > start]
        for _, earlier in open_spans:
            first, second = sorted((earlier, number))
            # Targets may interleave, as two channels of an image do.
            are_targets = second < len(targets) and start >= 0
            if first < len(targets) and (
                not are_targets or np.shares_memory(arrays[first], arrays[second])
            ):
                yield first, second
        open_spans.append((end, number))


def _span_of(array: AnyArray) -> tuple[int, int]:
    """The addresses that an array lies between. Each block on a device gets a negative one."""
    if isinstance(array, DeviceArray):
        return -id(array.block), 1 - id(array.block)
    if array.flags.c_contiguous:
        return (start := address_of(array)), start + array.nbytes
    return np.lib.array_utils.byte_bounds(array)
