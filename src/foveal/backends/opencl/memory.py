"""A device's buffers, and the transfers between them and the host."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from foveal.backends.opencl.failures import reporting_failures
from foveal.core.dtypes import Array, dense

CHUNK_BYTES = 2**20
STAGING_CHUNKS = 16
"""The host fills or empties one chunk while the device moves the others."""

COPYING_THREADS = 4
"""One core copies several times slower than the bus to a GPU does."""

_LARGEST_REMEMBERED_BYTES = 1024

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


class _Piece(NamedTuple):
    """Some bytes of a host array, and where they belong on the device."""

    buffer: cl.Buffer
    start: int
    contents: Array


class OpenClMemory:
    """Large arrays are mapped if the device shares the host's memory. All else is staged."""

    def __init__(self, queue: cl.CommandQueue, backend: str, *, is_shared: bool) -> None:
        self.backend, self._queue, self._is_shared = backend, queue, is_shared
        self._idle: dict[int, list[cl.Buffer]] = {}
        self._staging = threading.Lock()
        self._copiers = ThreadPoolExecutor(COPYING_THREADS, "foveal")
        self._remembered = lru_cache(lambda data: self._copy_of(np.frombuffer(data, np.uint8)))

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

    def holding(self, array: Array) -> Block:
        """A copy that kernels may only read. Small ones, such as thresholds, tend to come again."""
        if array.nbytes <= _LARGEST_REMEMBERED_BYTES:
            return self._remembered(dense(array).tobytes())
        return self._copy_of(array)

    def _copy_of(self, array: Array) -> Block:
        self.write(block := self.allocate(array.nbytes), array)
        return block

    def write(self, block: Block, array: Array) -> None:
        def send(chunk: _Chunk, piece: _Piece) -> None:
            staged = chunk.when_idle()[: piece.contents.size]
            staged[:] = piece.contents
            chunk.transfer = cl.enqueue_copy(
                self._queue, piece.buffer, staged, dst_offset=piece.start, is_blocking=False
            )
            self._queue.flush()

        with self._staging, reporting_failures("copying to the device"):
            if self._is_mapped(array.nbytes):
                mapped = self._mapped(block.buffer, cl.map_flags.WRITE_INVALIDATE_REGION)
                mapped.view(array.dtype.newbyteorder("=")).reshape(array.shape)[...] = array
                return
            for wave in self._waves(_pieces(block, dense(array))):
                self._for_each(send, wave)

    def read(self, transfers: Sequence[tuple[Block, Array]]) -> None:
        def receive(chunk: _Chunk, piece: _Piece) -> None:
            piece.contents[:] = chunk.when_idle()[: piece.contents.size]

        pieces: list[_Piece] = []
        with self._staging, reporting_failures("waiting for results"):
            for block, array in transfers:
                if self._is_mapped(array.nbytes):
                    _bytes_of(array)[:] = self._mapped(block.buffer, cl.map_flags.READ)
                else:
                    pieces += _pieces(block, array)
            for wave in self._waves(pieces):
                for chunk, (buffer, start, contents) in wave:
                    staged = chunk.when_idle()[: contents.size]
                    chunk.transfer = cl.enqueue_copy(
                        self._queue, staged, buffer, src_offset=start, is_blocking=False
                    )
                self._for_each(receive, wave)

    def _waves(self, pieces: Sequence[_Piece]) -> Iterator[list[tuple[_Chunk, _Piece]]]:
        """As many pieces at a time as there are chunks."""
        for first in range(0, len(pieces), STAGING_CHUNKS):
            yield [(next(self._chunks), each) for each in pieces[first : first + STAGING_CHUNKS]]

    def _for_each(
        self, copy: Callable[[_Chunk, _Piece], None], wave: Sequence[tuple[_Chunk, _Piece]]
    ) -> None:
        is_large = sum(piece.contents.size for _, piece in wave) > 2 * CHUNK_BYTES
        if not is_large:
            for pair in wave:
                copy(*pair)
            return
        # All must have ended before any failure is raised, as the chunks are then free again.
        for done in wait([self._copiers.submit(copy, *pair) for pair in wave]).done:
            done.result()

    def synchronize(self) -> None:
        with reporting_failures("waiting for the device"):
            self._queue.finish()


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _pieces(block: Block, array: Array) -> list[_Piece]:
    contents, starts = _bytes_of(array), range(0, array.nbytes, CHUNK_BYTES)
    return [_Piece(block.buffer, at, contents[at : at + CHUNK_BYTES]) for at in starts]
