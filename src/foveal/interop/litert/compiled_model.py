"""`ai_edge_litert.compiled_model`: runs a model's signatures from buffers to buffers."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

from foveal.formats.source import PathOrBytes, read_source
from foveal.interop.errors import BadValueError
from foveal.interop.litert.cpu_options import CpuKernelMode, CpuOptions
from foveal.interop.litert.environment import Environment, EnvironmentOptions
from foveal.interop.litert.errors import BadModelError, NotFoundError, as_litert_errors
from foveal.interop.litert.files import ModelFile, SignatureSummary
from foveal.interop.litert.gpu_options import GpuOptions
from foveal.interop.litert.hardware_accelerator import HardwareAccelerator
from foveal.interop.litert.intel_openvino_options import IntelOpenVinoOptions
from foveal.interop.litert.options import Options
from foveal.interop.litert.qualcomm_options import QualcommOptions
from foveal.interop.litert.signatures import CompiledSignature
from foveal.interop.litert.tensor_buffer import TensorBuffer
from foveal.interop.litert.tensors import SubgraphTensors
from foveal.runtime.options import current_options

__all__ = [
    "CompiledModel",
    "CpuKernelMode",
    "CpuOptions",
    "Environment",
    "EnvironmentOptions",
    "GpuOptions",
    "HardwareAccelerator",
    "IntelOpenVinoOptions",
    "Options",
    "QualcommOptions",
    "TensorBuffer",
]

_PLACEHOLDER_KEY = "<placeholder signature>"
"""The key of the signature that LiteRT gives a file which has none."""

Item = TypeVar("Item")


class CompiledModel:
    """A TFLite model, whose signatures run from buffers to buffers.

    Without accelerators, the back ends are those of the enclosing `foveal.options`.
    """

    def __init__(
        self,
        source: PathOrBytes,
        hardware_accel: HardwareAccelerator | None,
        environment: Environment | None,
        options: Options | None,
    ) -> None:
        """Compiles each signature whose shapes are fixed. The others wait for their first use."""
        if hardware_accel is not None:
            if options:
                raise BadValueError("give either options or hardware_accel")
            options = Options(hardware_accel)
        self.environment = environment or Environment.create()
        with as_litert_errors:
            chosen = current_options().updated(**(options.for_load() if options else {}))
            file = ModelFile(read_source(source, BadModelError), chosen)
        self._signatures = [
            CompiledSignature.of(key, signature, SubgraphTensors(file, signature.subgraph))
            for key, signature in (file.signatures or _placeholder_signature(file)).items()
        ]
        for compiled in self._signatures:
            if compiled.has_fixed_shapes:
                compiled.tensors.allocate()

    @classmethod
    def from_file(
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
    ) -> Self:
        return cls(model_path, hardware_accel, environment, options)

    @classmethod
    def from_buffer(
        cls,
        model_data: bytes,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
    ) -> Self:
        return cls(model_data, hardware_accel, environment, options)

    def close(self) -> None:
        self._signatures = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def get_num_signatures(self) -> int:
        return len(self._signatures)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            each.key: {"inputs": list(each.inputs), "outputs": list(each.outputs)}
            for each in self._signatures
        }

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        key = self._numbered(index).key
        return {"key": key, **self.get_signature_list()[key]}

    def get_signature_index(self, key: str) -> int:
        """The index of the signature with this key, or -1 if there is none."""
        return next((i for i, each in enumerate(self._signatures) if each.key == key), -1)

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Any]:
        compiled = self._named(signature_key)
        return {name: compiled.details(index) for name, index in compiled.inputs.items()}

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Any]:
        compiled = self._named(signature_key)
        return {name: compiled.details(index) for name, index in compiled.outputs.items()}

    def get_input_buffer_requirements(
        self, input_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        compiled = self._numbered(signature_index)
        return compiled.requirements(_at("input", [*compiled.inputs.values()], input_index))

    def get_output_buffer_requirements(
        self, output_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        compiled = self._numbered(signature_index)
        return compiled.requirements(_at("output", [*compiled.outputs.values()], output_index))

    def is_fully_accelerated(self) -> bool:
        """Whether the first back end that was asked for runs every operator."""
        return all(each.tensors.runs_on_first_backend() for each in self._signatures)

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        compiled = self._named(signature_key)
        return compiled.new_buffer(_by_name("input", compiled.inputs, input_name))

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        compiled = self._named(signature_key)
        return compiled.new_buffer(_by_name("output", compiled.outputs, output_name))

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        compiled = self._numbered(signature_index)
        return list(map(compiled.new_buffer, compiled.inputs.values()))

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        compiled = self._numbered(signature_index)
        return list(map(compiled.new_buffer, compiled.outputs.values()))

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        """Sets an input's shape. With `strict`, only the file's open extents may change."""
        compiled = self._numbered(signature_index)
        index = _at("input", [*compiled.inputs.values()], input_index)
        compiled.tensors.resize(index, dims, strict=strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        compiled = self._named(signature_key)
        compiled.tensors.resize(_by_name("input", compiled.inputs, input_name), dims, strict=strict)

    def run_by_name(
        self,
        signature_key: str,
        input_map: Mapping[str, TensorBuffer],
        output_map: Mapping[str, TensorBuffer],
    ) -> None:
        compiled = self._named(signature_key)
        inputs = [_by_name("input buffer", input_map, name) for name in compiled.inputs]
        outputs = [_by_name("output buffer", output_map, name) for name in compiled.outputs]
        compiled.run(inputs, outputs)

    def run_by_index(
        self,
        signature_index: int,
        input_buffers: Sequence[TensorBuffer],
        output_buffers: Sequence[TensorBuffer],
    ) -> None:
        self._numbered(signature_index).run(input_buffers, output_buffers)

    def _numbered(self, index: int) -> CompiledSignature:
        return _at("signature", self._signatures, index)

    def _named(self, key: str) -> CompiledSignature:
        return _by_name("signature", {each.key: each for each in self._signatures}, key)


def _placeholder_signature(file: ModelFile) -> dict[str, SignatureSummary]:
    """A signature for the main subgraph, with its tensors' own names."""
    graph = file.subgraphs[0]
    inputs, outputs = (
        {graph.tensors[index].name: index for index in end} for end in (graph.inputs, graph.outputs)
    )
    return {_PLACEHOLDER_KEY: SignatureSummary(0, inputs, outputs)}


def _at(kind: str, items: Sequence[Item], index: int) -> Item:
    if index not in range(len(items)):
        raise NotFoundError(f"there is no {kind} {index!r}; there are {len(items)}")
    return items[index]


def _by_name(kind: str, items: Mapping[str, Item], name: str) -> Item:
    if name not in items:
        raise NotFoundError(f"there is no {kind} {name!r}; there are {list(items)}")
    return items[name]
