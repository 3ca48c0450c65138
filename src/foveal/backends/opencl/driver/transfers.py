"""Takes one call's arrays to the device, and its results back."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foveal.backends.device_array import AnyArray, DeviceArray
from foveal.backends.opencl.driver.memory import SMALL_BYTES, OpenClMemory, PooledBuffer
from foveal.core.arrays import ALIGNMENT
from foveal.core.dtypes import Array


class Transfers:
    """The device buffers for one call's arrays. Making it uploads the inputs on the host.

    Small results, such as a detector's lists, lie in one buffer and come back in one transfer.
    """

    def __init__(
        self, memory: OpenClMemory, inputs: Sequence[AnyArray], outputs: Sequence[AnyArray]
    ) -> None:
        self._memory = memory
        arrays = (*inputs, *outputs)
        self.blocks: list[PooledBuffer] = []
        self.starts = [0] * len(arrays)
        """For each array, the element of its block at which it begins."""
        self._downloads: list[tuple[PooledBuffer, Array]] = []
        self._packed_results: list[tuple[Array, Array]] = []
        shared = self._shared_block(outputs, len(inputs)) if len(outputs) > 1 else {}
        for slot, array in enumerate(arrays):
            if isinstance(array, DeviceArray):
                self.blocks.append(array.block)
            elif slot < len(inputs):
                self.blocks.append(memory.holding(array))
            else:
                self.blocks.append(shared.get(slot) or self._block_for(array))

    def _block_for(self, result: Array) -> PooledBuffer:
        """A buffer that `download` will copy into this array."""
        self._downloads.append((block := self._memory.allocate(result.nbytes), result))
        return block

    def _shared_block(
        self, outputs: Sequence[AnyArray], first_slot: int
    ) -> dict[int, PooledBuffer]:
        """The one buffer for all small results on the host, by their numbers among the arrays."""
        results = {
            slot: array
            for slot, array in enumerate(outputs, first_slot)
            if not isinstance(array, DeviceArray) and array.nbytes <= SMALL_BYTES
        }
        if len(results) < 2:
            return {}
        offsets, size = [], 0
        for array in results.values():
            offsets.append(size)
            size += array.nbytes + -array.nbytes % ALIGNMENT
        packed = np.empty(size, np.uint8)
        for (slot, array), offset in zip(results.items(), offsets, strict=True):
            self.starts[slot] = offset // array.itemsize
            self._packed_results.append(
                (array, np.ndarray(array.shape, array.dtype, packed, offset))
            )
        return dict.fromkeys(results, self._block_for(packed))

    def download(self) -> None:
        """Waits for the results that are wanted on the host, if there are any."""
        if self._downloads:
            self._memory.read(self._downloads)
        for array, part in self._packed_results:
            array[...] = part
