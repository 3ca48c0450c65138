"""`IOBinding`: the inputs and outputs of a session's runs, bound to their names beforehand."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from foveal.core.dtypes import Array
from foveal.interop.errors import BadCallError, BadValueError
from foveal.interop.onnxruntime.declarations import NodeArg
from foveal.interop.onnxruntime.memory import require_host
from foveal.interop.onnxruntime.unsupported import NATIVE_VALUES
from foveal.interop.onnxruntime.values import ElementType, OrtValue, dtype_of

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
        self.targets: dict[str, OrtValue | None] = {}
        """Where each output is written. One without a place gets a new value at every run."""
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
        require_host(device_type)
        if buffer_ptr is None:
            self.targets[name] = None
        elif element_type is None or shape is None:
            raise BadValueError("buffer_ptr needs element_type and shape")
        else:
            self.targets[name] = _value_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.targets[name] = ortvalue

    def synchronize_inputs(self) -> None:
        """Does nothing, since the host's memory is always up to date."""

    def synchronize_outputs(self) -> None:
        """Does nothing, since a run ends only once its outputs are written."""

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

    def receive(self, results: Sequence[Array]) -> None:
        """Takes a run's result for each of `targets`."""
        self._outputs = []
        for (name, target), result in zip(self.targets.items(), results, strict=True):
            if target:
                if target.shape() != list(result.shape):
                    raise BadCallError(
                        f"output {name!r} has shape {list(result.shape)}, "
                        f"but is bound to {target.shape()}"
                    )
                target.update_inplace(result)
            self._outputs.append(target or OrtValue(result))


def _value_at(address: int, element_type: ElementType, shape: Sequence[int]) -> OrtValue:
    """A value over the caller's memory at this address."""
    dtype, count = dtype_of(element_type), math.prod(shape)
    if min(shape, default=0) < 0 or (count and not address):
        raise BadCallError(f"no tensor of shape {list(shape)} can be at address {address}")
    memory = (ctypes.c_byte * (count * dtype.itemsize)).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))
