"""A device's buffers, and the transfers between them and the host."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyopencl as cl

from foveal.backends.opencl.driver.failures import failure, reporting_failures
from foveal.core.dtypes import Array, dense
from foveal.core.weak import when_freed

SMALL_BYTES = 2**16
"""The size up to which a second copy on the host costs less than waiting for the queue."""

_MOST_UPLOADS_UNDER_WAY = 16
_LARGEST_REMEMBERED_BYTES = 1024

_IDLE_SHARE = 16
"""The inverse of the fraction of the device's memory that idle buffers may hold."""

_LARGEST_DOUBLED_BYTES = 2**20


def size_class(size: int) -> int:
    """The size of a buffer for `size` bytes: a power of two, or if large, up to a quarter more.

    A driver takes long to allocate, so arrays of about one size use the same buffers in turn.
    """
    power = 1 << (size - 1).bit_length()
    step = max(min(power, _LARGEST_DOUBLED_BYTES), power // 8)
    return size + -size % step


class PooledBuffer:
    """A buffer on loan, which returns to the idle list when this object is freed.

    The queue runs in order, so its next user needs no wait for the last.
    """

    def __init__(self, buffer: cl.Buffer, idle: list[cl.Buffer]) -> None:
        self.buffer, self.handle = buffer, buffer.int_ptr
        self._return = when_freed(self, idle.append, buffer)


class OpenClMemory:
    """A device's `Memory`: a pool of buffers, and copies to and from them.

    Large arrays are mapped if the device shares the host's memory. The driver copies the rest: by
    DMA if they are pinned, and otherwise through staging that is faster than Python's could be.
    """

    def __init__(self, queue: cl.CommandQueue, backend: str, *, is_shared: bool) -> None:
        self.backend, self._queue, self._is_shared = backend, queue, is_shared
        self._capacity = queue.device.global_mem_size
        self._largest_buffer = queue.device.max_mem_alloc_size
        self._idle: dict[int, list[cl.Buffer]] = {}
        self._remembered = lru_cache(lambda data: self._copy_of(np.frombuffer(data, np.uint8)))
        self._uploads: deque[cl.Event] = deque()
        """The uploads under way. Each keeps its array alive, and is awaited when dropped."""

    def allocate(self, size: int) -> PooledBuffer:
        size = max(size, min(size_class(size), self._largest_buffer))
        try:
            idle = self._idle[size]
            return PooledBuffer(idle.pop(), idle)
        except LookupError:
            pass
        waiting = sum(each * len(buffers) for each, buffers in list(self._idle.items()))
        if waiting > self._capacity // _IDLE_SHARE:
            self._idle = {}
        # Mali copies memory that the host allocated, so the driver allocates what is to be mapped.
        buffer = self.buffer(size, is_mappable=self._is_mapped(size))
        return PooledBuffer(buffer, self._idle.setdefault(size, []))

    def buffer(self, size: int, *, is_mappable: bool = False) -> cl.Buffer:
        """A new buffer, outside the pool."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR * is_mappable
        with reporting_failures(doing := f"allocating {size} bytes"):
            if size > self._capacity:  # Some drivers would say so only at the first use.
                raise failure(doing, cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE)
            return cl.Buffer(self._queue.context, flags, max(size, 1))

    def pinned(self, size: int) -> Array:
        with reporting_failures(f"pinning {size} bytes"):
            buffer = self.buffer(size, is_mappable=True)
            return self._mapped(buffer, buffer.size, cl.map_flags.READ | cl.map_flags.WRITE)[:size]

    def _is_mapped(self, size: int) -> bool:
        return self._is_shared and size > SMALL_BYTES

    def _mapped(self, buffer: cl.Buffer, size: int, flags: Any) -> Array:
        """The first `size` bytes of a buffer, which are unmapped when the array is freed."""
        shape, dtype = (size,), np.dtype(np.uint8)
        mapped: Array = cl.enqueue_map_buffer(self._queue, buffer, flags, 0, shape, dtype)[0]
        return mapped

    def holding(self, array: Array) -> PooledBuffer:
        """A read-only copy of an array. Small ones, such as thresholds, are kept for next time."""
        if array.nbytes <= _LARGEST_REMEMBERED_BYTES:
            return self._remembered(dense(array).tobytes())
        return self._copy_of(array)

    def _copy_of(self, array: Array) -> PooledBuffer:
        self.write(block := self.allocate(array.nbytes), array)
        return block

    def write(self, block: PooledBuffer, array: Array) -> None:
        queue, dtype = self._queue, array.dtype.newbyteorder("=")
        with reporting_failures("copying to the device"):
            if self._is_mapped(array.nbytes):
                flags = cl.map_flags.WRITE_INVALIDATE_REGION
                mapped = self._mapped(block.buffer, array.nbytes, flags)
                mapped.view(dtype).reshape(array.shape)[...] = array
            elif array.nbytes > SMALL_BYTES:
                cl.enqueue_copy(queue, block.buffer, dense(array))
            elif array.size:
                own = np.array(array, dtype, order="C")
                self._uploads.append(cl.enqueue_copy(queue, block.buffer, own, is_blocking=False))
                if len(self._uploads) > _MOST_UPLOADS_UNDER_WAY:
                    self._uploads.popleft().wait()

    def read(self, transfers: Sequence[tuple[PooledBuffer, Array]]) -> None:
        queue, events = self._queue, []
        with reporting_failures(doing := "waiting for results"):
            for block, array in transfers:
                if self._is_mapped(array.nbytes):
                    mapped = self._mapped(block.buffer, array.nbytes, cl.map_flags.READ)
                    array[...] = mapped.view(array.dtype).reshape(array.shape)
                elif array.size:
                    events.append(cl.enqueue_copy(queue, array, block.buffer, is_blocking=False))
            for event in reversed(events):
                event.wait()
                # NVIDIA's wait succeeds even if what it waited for has failed.
                if (status := event.command_execution_status) < 0:
                    raise failure(doing, status)

    def synchronize(self) -> None:
        with reporting_failures("waiting for the device"):
            self._queue.finish()
