"""`IOBinding`: the inputs and outputs of a session's runs, bound to their names beforehand."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from foveal.backends.device_array import AnyArray, DeviceArray
from foveal.core.dtypes import Array
from foveal.interop.errors import BadCallError, BadValueError
from foveal.interop.onnxruntime.declarations import NodeArg
from foveal.interop.onnxruntime.memory import backend_of, require_host
from foveal.interop.onnxruntime.unsupported import NATIVE_VALUES
from foveal.interop.onnxruntime.values import ElementType, OrtValue, dtype_of
from foveal.runtime.execute.devices import to_device

__all__ = ["IOBinding"]


class _HasInputs(Protocol):
    """What a binding asks of an `InferenceSession`."""

    def get_inputs(self) -> list[NodeArg]: ...
    def get_overridable_initializers(self) -> list[NodeArg]: ...


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`, which last from one run to the next."""

    def __init__(self, session: _HasInputs) -> None:
        fed = (*session.get_inputs(), *session.get_overridable_initializers())
        self._input_names = [each.name for each in fed]
        self.inputs: dict[str, OrtValue] = {}
        self.targets: dict[str, OrtValue | str] = {}
        """Where each output is written: a value, or a back end that has a new one for each run."""
        self._outputs: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Binds the caller's memory, which must last for as long as it is bound."""
        require_host(device_type)
        self.bind_ortvalue_input(name, _value_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._input_names:
            raise BadCallError(f"the model's inputs are {self._input_names}, not {name!r}")
        self.inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self.targets[name] = backend_of(device_type, device_id)
        elif element_type is None or shape is None:
            raise BadValueError("buffer_ptr needs element_type and shape")
        else:
            require_host(device_type)
            self.targets[name] = _value_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.targets[name] = ortvalue

    def synchronize_inputs(self) -> None:
        """Does nothing, since a run's kernels follow all that was written to their device."""

    def synchronize_outputs(self) -> None:
        """Waits for the outputs that are on a device. Those on the host are ready after a run."""
        for each in self._outputs:
            if isinstance(array := each.array, DeviceArray):
                array.memory.synchronize()
                array.settle()

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.targets.clear()
        self._outputs = []

    def get_outputs(self) -> list[OrtValue]:
        return list(self._outputs)

    get_outputs_as_ortvaluevector = NATIVE_VALUES.function("get_outputs_as_ortvaluevector")

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [each.numpy().copy() for each in self._outputs]

    @property
    def destinations(self) -> dict[str, AnyArray]:
        """The memory of each output that is bound to a value."""
        return {name: own.array for name, own in self.targets.items() if isinstance(own, OrtValue)}

    def receive(self, results: Mapping[str, AnyArray]) -> None:
        """Takes the results of a run that has filled the `destinations`."""
        self._outputs = [
            target if isinstance(target, OrtValue) else _value_on(target, results[name])
            for name, target in self.targets.items()
        ]


def _value_on(backend: str, result: AnyArray) -> OrtValue:
    if backend == "cpu":
        return OrtValue(np.asarray(result))
    return OrtValue(result if isinstance(result, DeviceArray) else to_device(result, backend))


def _value_at(address: int, element_type: ElementType, shape: Sequence[int]) -> OrtValue:
    """A value over the caller's memory at this address."""
    dtype, count = dtype_of(element_type), math.prod(shape)
    if min(shape, default=0) < 0 or (count and not address):
        raise BadCallError(f"no tensor of shape {list(shape)} can be at address {address}")
    memory = (ctypes.c_byte * (count * dtype.itemsize)).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))
