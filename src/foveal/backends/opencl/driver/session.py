"""An open device: its queue, and the kernels that have been built for it."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pyopencl as cl

from foveal.backends.binaries import Binary, restored, stored
from foveal.backends.opencl.driver.devices import (
    all_devices,
    build,
    identity_of,
    without_compiler_warnings,
)
from foveal.backends.opencl.driver.failures import reporting_failures
from foveal.backends.opencl.driver.memory import OpenClMemory
from foveal.cache.keys import name_for
from foveal.core.dtypes import Array

MOST_KERNELS = 2048
"""How many built kernels a session remembers before it forgets them all."""


@dataclasses.dataclass(eq=False)
class BuiltProgram:
    """A program that the driver has built, with the cache names of its kernels."""

    program: cl.Program
    identity: str
    kernels: tuple[str, ...]
    code: bytes | None = None

    @property
    def binary(self) -> Binary:
        """Its binary, fetched only when wanted, since PoCL compiles every kernel again for it."""
        if self.code is None:
            with reporting_failures("reading a binary"):
                (code,) = cast(list[bytes], self.program.get_info(cl.program_info.BINARIES))
            self.code = bytes(code)
        return Binary(self.identity, self.kernels, self.code)

    def kernel(self, name: str) -> cl.Kernel:
        """A new kernel object, with arguments of its own."""
        with reporting_failures("making a kernel"):
            return cl.Kernel(self.program, name)


class OpenClSession:
    """An open device: its context, in-order queue, memory and built programs."""

    def __init__(self, device: cl.Device) -> None:
        with reporting_failures(f"opening {device.name}"):
            # Intel's queues do not keep their context alive.
            self._context = cl.Context([device])
            self.queue = cl.CommandQueue(self._context)
            name, is_shared = f"opencl:{all_devices().index(device)}", device.host_unified_memory
            self.identity = name_for(identity_of(device))
        self.memory = OpenClMemory(self.queue, name, is_shared=bool(is_shared))
        self._programs: dict[str, BuiltProgram] = {}
        self._building = threading.Lock()

    @functools.cached_property
    def timing_queue(self) -> cl.CommandQueue:
        """A second queue that records times, which would slow every launch of the first."""
        properties = cl.command_queue_properties.PROFILING_ENABLE
        return cl.CommandQueue(self._context, properties=properties)

    def run_probe(self, source: str, *arrays: Array, items: int = 1) -> bool:
        """Whether the one kernel of `source` builds and runs, as one group, on these arrays."""
        queue, flags = self.queue, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        try:
            (kernel,) = build(self._context, source).all_kernels()
            buffers = [cl.Buffer(self._context, flags, hostbuf=array) for array in arrays]
            kernel(queue, (items,), (items,), *buffers)
            for array, buffer in zip(arrays, buffers, strict=True):
                cl.enqueue_copy(queue, array, buffer)
        except cl.Error:
            return False
        return True

    def largest_group(self, kernel: cl.Kernel) -> int:
        """The most work-items that a built kernel can have, which its registers may limit."""
        info = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return cast(int, kernel.get_work_group_info(info, self.queue.device))

    def upload(self, array: Array) -> cl.Buffer:
        """A new read-only buffer that holds a constant."""
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        return cl.Buffer(self._context, flags, hostbuf=array if array.size else bytes(1))

    def download(self, buffer: cl.Buffer) -> Array:
        with reporting_failures("reading constants"):
            cl.enqueue_copy(self.queue, contents := np.empty(buffer.size, np.uint8), buffer)
        return contents

    def programs(
        self, named: Sequence[tuple[str, str]], prelude: str, options: Sequence[str]
    ) -> list[BuiltProgram]:
        """The program that holds each kernel, given as a cache name and a source.

        Kernels that this session has not met are built as one program, or restored from the cache.
        """
        with self._building:
            if len(self._programs) > MOST_KERNELS:
                self._programs.clear()
            if new := {name: source for name, source in named if name not in self._programs}:
                found = restored(self.identity, tuple(new), self._from_binary)
                built = found or stored(self._build(new, prelude, options))
                self._programs.update(dict.fromkeys(new, built))
            return [self._programs[name] for name, _ in named]

    def load(self, binary: Binary) -> BuiltProgram:
        """The program in a binary, or one that is already built and has all its kernels."""
        with self._building:
            known = self._programs.get(binary.kernels[0])
            if known and set(known.kernels) >= set(binary.kernels):
                return known
            self._programs.update(dict.fromkeys(binary.kernels, built := self._from_binary(binary)))
            return built

    def _from_binary(self, binary: Binary) -> BuiltProgram:
        with reporting_failures("loading a binary"), without_compiler_warnings():
            program = cl.Program(self._context, [self.queue.device], [binary.code])
            return BuiltProgram(program.build(), self.identity, binary.kernels, binary.code)

    def _build(
        self, sources: Mapping[str, str], prelude: str, options: Sequence[str]
    ) -> BuiltProgram:
        text = "\n\n".join([prelude, *sources.values()])
        with reporting_failures("building kernels"):
            return BuiltProgram(build(self._context, text, *options), self.identity, tuple(sources))


session_on = functools.cache(OpenClSession)
"""The one session of a device."""
