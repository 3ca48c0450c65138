"""`OrtValue`: how ONNX Runtime's clients wrap the arrays of a run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from foveal.backends.device_array import AnyArray, DeviceArray, assign
from foveal.core.dtypes import Array
from foveal.interop.errors import BadCallError, BadTypeError
from foveal.interop.onnxruntime.errors import UnsupportedValueError
from foveal.interop.onnxruntime.memory import OrtMemoryInfo, backend_of
from foveal.interop.onnxruntime.unsupported import SPARSE
from foveal.runtime.execute.devices import to_device

__all__ = ["OrtValue", "copy_tensors"]

ElementType: TypeAlias = npt.DTypeLike | int
"""NumPy's type, or ONNX's number for it."""


def dtype_of(element_type: ElementType) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from onnx import helper

    return helper.tensor_dtype_to_np_dtype(element_type)


def element_type_of(dtype: np.dtype[Any]) -> int:
    from onnx import helper

    return helper.np_dtype_to_tensor_dtype(dtype)


def tensor_type_name(element_type: int) -> str:
    """ONNX Runtime's name for a tensor of an ONNX element type, such as `tensor(float)`."""
    from foveal.formats.onnx.messages import ELEMENT_TYPE_NAMES

    return f"tensor({ELEMENT_TYPE_NAMES.get(element_type, 'undefined')})"


class OrtValue:
    """A tensor on the host or on OpenCL. It shares the memory of a dense or device array."""

    def __init__(self, array: AnyArray) -> None:
        self._array = array if isinstance(array, DeviceArray) else np.asarray(array, order="C")

    @property
    def array(self) -> AnyArray:
        """Its own memory, as Foveal's functions take it."""
        return self._array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        backend = backend_of(device_type, device_id)
        return cls(numpy_obj if backend == "cpu" else to_device(numpy_obj, backend))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> OrtValue:
        """A value with the array's bits, as an ONNX type of the same size."""
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise BadCallError(f"{data.dtype} cannot hold the bits of {dtype}")
        return cls(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(
            np.zeros(shape, dtype_of(element_type)), device_type, device_id
        )

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """A value that shares another library's tensor, or a capsule that one has exported."""
        return cls(np.from_dlpack(data if hasattr(data, "__dlpack__") else _Exported(data)))

    ort_value_from_sparse_tensor = SPARSE.function("ort_value_from_sparse_tensor")
    as_sparse_tensor = SPARSE.function("as_sparse_tensor")

    def numpy(self) -> Array:
        return np.asarray(self._array)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **request: Any) -> Any:
        return self._array.__dlpack__(**request)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def data_ptr(self) -> int:
        if isinstance(self._array, DeviceArray):
            raise UnsupportedValueError("a value on OpenCL has no address")
        return self._array.ctypes.data

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def element_type(self) -> int:
        return element_type_of(self._array.dtype)

    def data_type(self) -> str:
        return tensor_type_name(self.element_type())

    def device_name(self) -> str:
        return "opencl" if isinstance(self._array, DeviceArray) else "cpu"

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Copies `data` in. It must have as many elements, of the same type, in any shape."""
        if not isinstance(data, np.ndarray | OrtValue):
            raise BadTypeError(f"data must be an array or an OrtValue, not {type(data).__name__}")
        held, given = self._array, np.asarray(data)
        if (given.size, given.dtype) != (held.size, held.dtype):
            raise BadCallError(
                f"the value holds {held.dtype}{self.shape()}, not {given.dtype}{list(given.shape)}"
            )
        assign(held, given.reshape(held.shape))


class _Exported:
    """A DLPack capsule, as the object that NumPy wants to take it from."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **request: Any) -> Any:
        return self._capsule


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        raise BadCallError(f"{len(src)} values cannot be copied to {len(dst)}")
    for source, target in zip(src, dst, strict=True):
        target.update_inplace(source)
