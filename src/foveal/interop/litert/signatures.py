"""One signature of a `CompiledModel`, run from buffers to buffers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from foveal.core.dtypes import Array
from foveal.interop.errors import BadCallError
from foveal.interop.litert.files import SignatureSummary
from foveal.interop.litert.tensor_buffer import TensorBuffer
from foveal.interop.litert.tensors import SubgraphTensors

_HOST_MEMORY = 1
"""LiteRT's number for the one type of buffer that there is here."""


@dataclass(frozen=True)
class CompiledSignature:
    """A signature with its subgraph. Its tensors' indices are by name, in the subgraph's order."""

    key: str
    tensors: SubgraphTensors
    inputs: dict[str, int]
    outputs: dict[str, int]

    @staticmethod
    def of(key: str, signature: SignatureSummary, tensors: SubgraphTensors) -> CompiledSignature:
        def in_order(named: Mapping[str, int], order: Sequence[int]) -> dict[str, int]:
            return {name: i for index in order for name, i in named.items() if i == index}

        graph = tensors.graph
        inputs = in_order(signature.inputs, graph.inputs)
        return CompiledSignature(key, tensors, inputs, in_order(signature.outputs, graph.outputs))

    @property
    def has_fixed_shapes(self) -> bool:
        return all(self.tensors.spec(index).is_fixed for index in self.inputs.values())

    def details(self, index: int) -> dict[str, Any]:
        if index not in self.inputs.values():
            self.tensors.allocate()
        spec, shape = self.tensors.spec(index), list(self.tensors.shape(index))
        return {"name": spec.name, "index": index, "dtype": spec.dtype.name, "shape": shape}

    def requirements(self, index: int) -> dict[str, Any]:
        details = self.details(index)
        size = math.prod(details["shape"]) * np.dtype(details["dtype"]).itemsize
        return {"buffer_size": size, "supported_types": [_HOST_MEMORY]}

    def new_buffer(self, index: int) -> TensorBuffer:
        details = self.details(index)
        return TensorBuffer(np.zeros(details["shape"], details["dtype"]))

    def run(self, inputs: Sequence[TensorBuffer], outputs: Sequence[TensorBuffer]) -> None:
        """Runs, with open axes resized to fit. A buffer on both sides is updated in place."""
        if (len(inputs), len(outputs)) != (len(self.inputs), len(self.outputs)):
            raise BadCallError(
                f"{self.key!r} takes buffers for {list(self.inputs)} and {list(self.outputs)}, "
                f"not {len(inputs)} and {len(outputs)}"
            )
        tensors, fed = self.tensors, list(zip(self.inputs.values(), inputs, strict=True))
        for index, buffer in fed:
            if tensors.spec(index).admits(buffer.array.shape):
                tensors.resize(index, buffer.array.shape)
        tensors.allocate()
        results = dict(zip(self.outputs.values(), outputs, strict=True))
        shared = {
            index: self._part_for(index, buffer)
            for index, buffer in results.items()
            if tensors.is_shaped and any(buffer is each for each in inputs)
        }
        tensors.invoke({index: self._part_for(index, buffer) for index, buffer in fed}, shared)
        for index, buffer in zip(self.outputs.values(), outputs, strict=True):
            if index not in shared or buffer is not results[index]:
                self._part_for(index, buffer)[...] = tensors.array(index)

    def _part_for(self, index: int, buffer: TensorBuffer) -> Array:
        """A view of the start of the buffer, in the tensor's shape."""
        held, given = self.tensors.array(index), buffer.array
        if given.dtype != held.dtype or given.size < held.size:
            raise BadCallError(
                f"tensor {self.tensors.spec(index).name!r} is {held.dtype}{list(held.shape)}, "
                f"but its buffer is {given.dtype}{list(given.shape)}"
            )
        return given.reshape(-1)[: held.size].reshape(held.shape)
