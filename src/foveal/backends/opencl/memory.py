"""A device's buffers, and the transfers between them and the host."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from foveal.backends.opencl.failures import reporting_failures
from foveal.core.dtypes import Array, dense

CHUNK_BYTES = 2**20
STAGING_CHUNKS = 8
"""The host fills or empties one chunk while the device moves the others."""

_IDLE_SHARE = 16
"""Buffers that wait to be used again may hold one part in this many of the device's memory."""


class Block:
    """A buffer on loan. The queue runs in order, so its next user needs no wait for the last."""

    def __init__(self, buffer: cl.Buffer, idle: list[cl.Buffer]) -> None:
        self.buffer, self.handle, self._idle = buffer, buffer.int_ptr, idle

    def __del__(self) -> None:
        self._idle.append(self.buffer)


@dataclass
class _Chunk:
    """Pinned memory, which the device reads and writes without the driver's help."""

    contents: Array
    transfer: cl.Event | None = None

    def when_idle(self) -> Array:
        transfer, self.transfer = self.transfer, None
        if transfer is not None:
            transfer.wait()
        return self.contents


class OpenClMemory:
    """Large arrays are mapped if the device shares the host's memory. All else is staged."""

    def __init__(self, queue: cl.CommandQueue, backend: str, *, is_shared: bool) -> None:
        self.backend, self._queue, self._is_shared = backend, queue, is_shared
        self._idle: dict[int, list[cl.Buffer]] = {}
        self._staging = threading.Lock()

    def allocate(self, size: int) -> Block:
        try:
            idle = self._idle[size]
            return Block(idle.pop(), idle)
        except LookupError:
            pass
        waiting = sum(each * len(buffers) for each, buffers in list(self._idle.items()))
        if waiting > self._queue.device.global_mem_size // _IDLE_SHARE:
            self._idle = {}
        # Mali copies memory that the host allocated, so the driver allocates what is to be mapped.
        buffer = self.buffer(size, is_mappable=self._is_mapped(size))
        return Block(buffer, self._idle.setdefault(size, []))

    def buffer(self, size: int, *, is_mappable: bool = False) -> cl.Buffer:
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR * is_mappable
        with reporting_failures(f"allocating {size} bytes"):
            return cl.Buffer(self._queue.context, flags, max(size, 1))

    def _is_mapped(self, size: int) -> bool:
        """Mapping waits for the queue, which a small transfer should not."""
        return self._is_shared and size > CHUNK_BYTES

    def _mapped(self, buffer: cl.Buffer, flags: Any) -> Array:
        """It is unmapped when the array is freed."""
        shape, dtype = (buffer.size,), np.dtype(np.uint8)
        mapped: Array = cl.enqueue_map_buffer(self._queue, buffer, flags, 0, shape, dtype)[0]
        return mapped

    @cached_property
    def _chunks(self) -> Iterator[_Chunk]:
        pinned = self.buffer(STAGING_CHUNKS * CHUNK_BYTES, is_mappable=True)
        contents = self._mapped(pinned, cl.map_flags.READ | cl.map_flags.WRITE)
        return itertools.cycle(map(_Chunk, np.split(contents, STAGING_CHUNKS)))

    def write(self, block: Block, array: Array) -> None:
        with self._staging, reporting_failures("copying to the device"):
            if self._is_mapped(array.nbytes):
                mapped = self._mapped(block.buffer, cl.map_flags.WRITE_INVALIDATE_REGION)
                mapped.view(array.dtype.newbyteorder("=")).reshape(array.shape)[...] = array
                return
            for start, piece in _pieces(dense(array)):
                chunk = next(self._chunks)
                staged = chunk.when_idle()[: piece.size]
                staged[:] = piece
                chunk.transfer = cl.enqueue_copy(
                    self._queue, block.buffer, staged, dst_offset=start, is_blocking=False
                )
                self._queue.flush()

    def read(self, transfers: Sequence[tuple[Block, Array]]) -> None:
        arriving: list[tuple[_Chunk, Array]] = []

        def receive() -> None:
            chunk, piece = arriving.pop(0)
            piece[:] = chunk.when_idle()[: piece.size]

        with self._staging, reporting_failures("waiting for results"):
            for block, array in transfers:
                if self._is_mapped(array.nbytes):
                    _bytes_of(array)[:] = self._mapped(block.buffer, cl.map_flags.READ)
                    continue
                for start, piece in _pieces(array):
                    if len(arriving) == STAGING_CHUNKS:
                        receive()
                    chunk = next(self._chunks)
                    staged = chunk.when_idle()[: piece.size]
                    chunk.transfer = cl.enqueue_copy(
                        self._queue, staged, block.buffer, src_offset=start, is_blocking=False
                    )
                    arriving.append((chunk, piece))
            while arriving:
                receive()

    def synchronize(self) -> None:
        with reporting_failures("waiting for the device"):
            self._queue.finish()


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _pieces(array: Array) -> Iterator[tuple[int, Array]]:
    contents = _bytes_of(array)
    for start in range(0, contents.size, CHUNK_BYTES):
        yield start, contents[start : start + CHUNK_BYTES]
