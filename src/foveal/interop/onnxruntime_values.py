"""How ONNX Runtime's clients wrap the arrays of a run: values, and their binding to names."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from foveal.core.dtypes import Array
from foveal.core.errors import InputError, UnsupportedError


def tensor_type_name(element_type: int) -> str:
    from onnx import TensorProto

    known = element_type in TensorProto.DataType.values()
    return f"tensor({TensorProto.DataType.Name(element_type if known else 0).lower()})"


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(f"values on the device {device_type!r} are not implemented")


class OrtValue:
    """A tensor in the host's memory, which it shares with the array that it was made from."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        _require_host(device_type)
        return cls(np.asarray(numpy_obj))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: npt.DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> OrtValue:
        """`element_type` is NumPy's, or ONNX's number for it."""
        if isinstance(element_type, int):
            from onnx import helper

            element_type = helper.tensor_dtype_to_np_dtype(element_type)
        return cls.ortvalue_from_numpy(np.zeros(shape, element_type), device_type)

    def numpy(self) -> Array:
        return self._array

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        from onnx import helper

        return helper.np_dtype_to_tensor_dtype(self._array.dtype)

    def data_type(self) -> str:
        return tensor_type_name(self.element_type())

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, data: Array) -> None:
        held = self._array
        if (data.shape, data.dtype) != (held.shape, held.dtype):
            raise InputError(
                f"the value holds {held.dtype}{self.shape()}, not {data.dtype}{list(data.shape)}"
            )
        held[...] = data


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`, which last from one run to the next."""

    def __init__(self) -> None:
        self.inputs: dict[str, OrtValue] = {}
        self.targets: dict[str, OrtValue | None] = {}
        """Where each output is written. One without a place gets a new value at every run."""
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.inputs[name] = OrtValue.ortvalue_from_numpy(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_output(self, name: str, device_type: str = "cpu", device_id: int = 0) -> None:
        _require_host(device_type)
        self.targets[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.targets[name] = ortvalue

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.targets.clear()
        self._outputs = []

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [each.numpy().copy() for each in self._outputs]

    def receive(self, results: Sequence[Array]) -> None:
        """Takes a run's result for each of `targets`."""
        self._outputs = []
        for target, result in zip(self.targets.values(), results, strict=True):
            if target:
                target.update_inplace(result)
            self._outputs.append(target or OrtValue(result))
