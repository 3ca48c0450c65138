"""Arrays on devices: `to_device`, `pinned` and `synchronize`, and copies through the host."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from foveal.backends.device_array import DeviceArray, Memory, assign, copy_to
from foveal.backends.protocol import Executable, HasMemory
from foveal.backends.registry import canonical_name, open_backend, open_loader
from foveal.core.dtypes import Array, as_array
from foveal.core.errors import InputError
from foveal.core.quantization import Quantized
from foveal.runtime.options import current_options

_memories: dict[str, Memory | None] = {}
"""The memory of each back end that has been given an array, by the name that was used."""


def to_device(array: Any, backend: str = "opencl") -> Any:
    """A copy of an array, or of a `Quantized`, in the memory that a back end computes in.

    The results of a call that is given one stay there too, and the call does not wait for them.
    """
    if isinstance(array, Quantized):
        codes, axis = to_device(array.codes, backend), array.quantization.axis or 0
        return Quantized(codes, array.scale, array.zero_point, axis)
    return copy_to(_memory_of(backend), as_array("to_device: the array", array))


def pinned(array: Any, backend: str = "opencl") -> Array:
    """A NumPy copy of an array, which goes to and from a GPU several times faster than others.

    Making one is slow, so fill it again for each input, or give it as `out=` for each result.
    """
    source, memory = as_array("pinned: the array", array), _memory_of(backend)
    contents = memory.pinned(source.nbytes) if memory else np.empty(source.nbytes, np.uint8)
    copy = contents.view(source.dtype.newbyteorder("=")).reshape(source.shape)
    copy[...] = source
    return copy


def _memory_of(backend: str) -> Memory | None:
    if not isinstance(backend, str):
        raise InputError(f"backend must be the name of one back end, not {backend!r:.60}")
    if backend not in _memories:
        name, threads = canonical_name(backend), current_options().thread_count
        opened = open_loader(name, threads) or open_backend(name, threads)
        _memories[backend] = opened.memory if isinstance(opened, HasMemory) else None
    return _memories[backend]


def synchronize() -> None:
    """Waits until every device has done all that it was given."""
    for memory in filter(None, set(_memories.values())):
        memory.synchronize()


def device_of(arrays: Iterable[Any]) -> Memory | None:
    """The memory that the device arrays among these are in, or `None` if there are none."""
    devices = {array.memory for array in arrays if isinstance(array, DeviceArray)}
    if len(devices) > 1:
        names = " and ".join(sorted(device.backend for device in devices))
        raise InputError(f"the arrays of one call are on {names}; use to_device to move some")
    return devices.pop() if devices else None


def taking_arrays_in(
    device: Memory | None, executable: Executable, memory: Memory | None
) -> Executable:
    """The executable, made to take arrays on `device`.

    They are copied through the host, unless that is the `memory` which it computes in.
    """
    if not device or memory is device:
        return executable

    def run(inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        results = [np.empty(each.shape, each.dtype) for each in outputs]
        executable(list(map(np.asarray, inputs)), results)
        for output, result in zip(outputs, results, strict=True):
            assign(output, result)

    return run
