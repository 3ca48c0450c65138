"""`ai_edge_litert.interpreter`: runs a model by the indices of its tensors, or by signature."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import InputError
from foveal.formats.source import read_source
from foveal.interop.errors import BadCallError, BadValueError, ErrorTranslation
from foveal.interop.litert.delegate import Delegate, load_delegate
from foveal.interop.litert.errors import BadModelError, UnsupportedFeatureError, as_litert_errors
from foveal.interop.litert.files import ModelFile
from foveal.interop.litert.tensors import SubgraphTensors
from foveal.interop.litert.variables import reset_variable_tensors
from foveal.runtime.api.model import Model
from foveal.runtime.options import current_options

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "load_delegate",
]


class OpResolverType(enum.Enum):
    """Chooses among LiteRT's own kernels, so here they all mean the same."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """A TFLite model, with tensors that are set and read by their indices.

    Without a delegate, the back ends are those of the enclosing `foveal.options`.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        """Reads the model. The last five arguments steer LiteRT's own machinery, and do nothing."""
        self._compresses_zero_points = experimental_compress_quantization_zero_points
        given = [each for each in (model_path, model_content) if each is not None]
        if len(given) != 1:
            raise BadValueError("give either model_path or model_content")
        delegates = list(experimental_delegates or ())
        if not all(isinstance(each, Delegate) for each in delegates):
            raise BadValueError(f"a delegate must come from {__package__}.load_delegate")
        with as_litert_errors, ErrorTranslation({InputError: BadValueError}):
            options = current_options()
            if num_threads is not None:
                options = options.updated(threads=num_threads)
            for delegate in reversed(delegates):
                options = options.updated(**delegate.options)
            file = ModelFile(read_source(given[0], BadModelError), options)
        self._signatures = file.signatures
        self._subgraphs = [
            SubgraphTensors(file, number, delegates, keeps_all=experimental_preserve_all_tensors)
            for number in range(len(file.subgraphs))
        ]
        self._main = self._subgraphs[0]

    @property
    def model(self) -> Model:
        """The `foveal.Model` that does the work, for `explain`."""
        if not self._main.model:
            raise BadCallError("call allocate_tensors first")
        return self._main.model

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._compresses_zero_points

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.graph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.graph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """The details of each tensor of a subgraph, but for those of types that Foveal lacks."""
        tensors = self._subgraph(subgraph_index)
        return [tensors.details(i) for i, t in enumerate(tensors.graph.tensors) if not t.refusal]

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        """Sets an input's shape. With `strict`, only the file's open extents may change."""
        self._main.resize(input_index, tensor_size, strict=strict)

    def allocate_tensors(self) -> None:
        """Compiles for the present shapes of the inputs."""
        self._main.allocate()

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(tensor_index, value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        tensors = self._subgraph(subgraph_index) if subgraph_index else self._main
        return tensors.array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's own memory, valid until the next run or resize."""
        return lambda: self._main.array(tensor_index)

    def reset_all_variables(self) -> None:
        for tensors in self._subgraphs:
            if tensors.model:
                reset_variable_tensors(tensors.model)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(each.inputs), "outputs": sorted(each.outputs)}
            for key, each in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The runner of the signature with this key. A model's only signature needs none."""
        keys = list(self._signatures)
        return SignatureRunner(
            self, keys[0] if signature_key is None and len(keys) == 1 else signature_key
        )

    def _subgraph(self, number: int) -> SubgraphTensors:
        if number not in range(len(self._subgraphs)):
            raise BadValueError(f"there is no subgraph {number!r}")
        return self._subgraphs[number]


class InterpreterWithCustomOps(Interpreter):
    """An `Interpreter`, as long as it is given no operators to register."""

    def __init__(
        self, custom_op_registerers: Sequence[object] | None = None, **kwargs: Any
    ) -> None:
        if custom_op_registerers:
            raise UnsupportedFeatureError("Foveal loads no custom operators built for LiteRT")
        super().__init__(**kwargs)


class SignatureRunner:
    """One signature of an interpreter, as a function of arrays by name."""

    def __init__(self, interpreter: Interpreter, signature_key: str | None) -> None:
        signatures = interpreter._signatures
        if signature_key is None or signature_key not in signatures:
            raise BadValueError(
                f"signature_key must be one of {list(signatures)}, not {signature_key!r}"
            )
        self._signature = signatures[signature_key]
        self._tensors = interpreter._subgraphs[self._signature.subgraph]

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        """Resizes the inputs to these arrays, runs, and gives the outputs by name."""
        indices, tensors = self._signature.inputs, self._tensors
        if inputs.keys() != indices.keys():
            raise BadValueError(f"the signature's inputs are {list(indices)}, not {list(inputs)}")
        for name, value in inputs.items():
            tensors.resize(indices[name], np.shape(value))
        tensors.allocate()
        for name, value in inputs.items():
            tensors.set(indices[name], value)
        tensors.invoke()
        return {
            name: tensors.array(i).copy() for name, i in sorted(self._signature.outputs.items())
        }

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._tensors.details(i) for name, i in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._tensors.details(i) for name, i in self._signature.outputs.items()}
