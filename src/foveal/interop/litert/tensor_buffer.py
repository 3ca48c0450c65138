"""`ai_edge_litert.tensor_buffer`: the memory that a `CompiledModel` reads and writes."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from foveal.core.dtypes import Array
from foveal.interop.errors import BadCallError, BadValueError
from foveal.interop.litert.errors import CAPSULES

_TYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32")
"""The types that a buffer takes and gives.

float64 is left out: NumPy makes it unasked, and its bytes would pass for twice as many floats.
"""


class TensorBuffer:
    """A tensor in the host's memory. As in LiteRT, `write` and `read` copy bytes, of any type."""

    def __init__(self, array: Array) -> None:
        self._array: Array | None = array

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> TensorBuffer:
        """A flat buffer that shares the array's memory."""
        if not (isinstance(data_array, np.ndarray) and data_array.flags.c_contiguous):
            raise BadValueError("data_array must be a C-contiguous NumPy array")
        return cls(data_array.reshape(-1))

    @property
    def array(self) -> Array:
        if self._array is None:
            raise BadValueError("the buffer has been destroyed")
        return self._array

    def write(self, data_array: Array) -> None:
        """Fills the start of the buffer."""
        if not isinstance(data_array, np.ndarray) or data_array.dtype.name not in _TYPES:
            raise BadValueError(f"data_array must be a NumPy array of one of {_TYPES}")
        self._start(data_array.nbytes)[...] = data_array.ravel().view(np.uint8)

    def read(self, num_elements: int, output_dtype: npt.DTypeLike) -> Array:
        """A flat copy of the start of the buffer."""
        if (dtype := np.dtype(output_dtype)).name not in _TYPES or num_elements < 0:
            raise BadValueError(f"a buffer cannot give {num_elements} elements of {dtype}")
        return self._start(num_elements * dtype.itemsize).copy().view(dtype)

    def _start(self, size: int) -> Array:
        if size > self.array.nbytes:
            raise BadCallError(f"the buffer has {self.array.nbytes} bytes, not {size}")
        return self.array.reshape(-1).view(np.uint8)[:size]

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": self.array.dtype.name, "shape": list(self.array.shape)}

    def destroy(self) -> None:
        self._array = None

    capsule = property(CAPSULES.function("capsule"))
