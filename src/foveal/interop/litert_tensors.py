"""The tensors of one subgraph as LiteRT shows them: by index, resizable and stateful."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from foveal.core.dtypes import Array
from foveal.core.errors import InputError, UnsupportedError
from foveal.core.types import TensorSpec, TensorType
from foveal.formats.tflite.importer import import_subgraph
from foveal.formats.tflite.reader import Subgraph, Tensor
from foveal.graph.decisions import Undecided
from foveal.graph.graph import Value
from foveal.graph.network import Network
from foveal.runtime.model import Model
from foveal.runtime.options import Options


class BadValueError(InputError, ValueError):
    """Scripts catch the ValueError that LiteRT raises."""


class WrongStateError(InputError, RuntimeError):
    """Scripts catch the RuntimeError that LiteRT raises."""


class Tensors:
    def __init__(self, graph: Subgraph, options: Options, *, keeps_all: bool) -> None:
        self.graph, self._options = graph, options
        self._made = [index for operator in graph.operators for index in operator.outputs]
        self._kept = list(dict.fromkeys([*graph.outputs, *(self._made if keeps_all else ())]))
        self._shapes = {index: each.default_shape for index, each in enumerate(graph.tensors)}
        self._arrays: dict[int, Array] = {}
        self._models: dict[tuple[int, ...], Model] = {}
        """By the ranks of the inputs. Each serves all the shapes of those ranks."""
        self.model: Model | None = None
        """Absent until tensors are allocated, and again after a resize."""

    def declared(self, index: int) -> Tensor:
        if index not in self._shapes:
            raise BadValueError(f"there is no tensor {index!r}; the model has {len(self._shapes)}")
        tensor = self.graph.tensors[index]
        if tensor.refusal:
            raise UnsupportedError(f"tensor {tensor.name!r} has {tensor.refusal}")
        return tensor

    def details(self, index: int) -> dict[str, Any]:
        tensor = self.declared(index)
        scales, zero_points, axis = tensor.stated_scales
        shape = self._shapes[index]
        signature = (
            [-1 if n is None else n for n in tensor.shape] if None in tensor.shape else shape
        )
        is_uniform = len(scales) == len(zero_points) == 1
        return {
            "name": tensor.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(signature, np.int32),
            "dtype": tensor.dtype.numpy.type,
            "quantization": (scales[0], zero_points[0]) if is_uniform else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": axis if scales else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, extents: Sequence[int], *, strict: bool = False) -> None:
        tensor, shape = self._input(index), tuple(map(int, extents))
        spec = TensorSpec(tensor.name, tensor.shape, tensor.dtype.numpy)
        if min(shape, default=0) < 0:
            raise BadValueError(f"input {tensor.name!r} cannot have shape {shape}")
        if strict and not spec.admits(shape):
            raise WrongStateError(f"input {tensor.name!r} is {spec}, so it cannot become {shape}")
        if shape != self._shapes[index]:
            self._shapes[index], self.model = shape, None

    def allocate(self) -> None:
        """As in LiteRT, allocating afresh resets the variables."""
        if self.model:
            return
        ranks = tuple(len(self._shapes[index]) for index in self.graph.inputs)
        if ranks not in self._models:
            self._models[ranks] = Model(self._opened(ranks), self._options)
        model, is_shaped = self._models[ranks], self._infer_shapes()
        self._arrays = {
            index: np.zeros(self._shapes[index], self.declared(index).dtype.numpy)
            for index in (*self.graph.inputs, *self._kept)
        }
        if is_shaped:
            model.compile(*self._inputs)
        model.reset_state()
        self.model = model

    def array(self, index: int) -> Array:
        """The tensor's own memory."""
        tensor = self.declared(index)
        if tensor.contents and index not in (*self.graph.inputs, *self._made):
            view = tensor.contents.data.view()
            view.flags.writeable = False
            return view
        if not self.model:
            raise BadValueError(f"tensor {tensor.name!r} has no memory; call allocate_tensors")
        if index not in self._arrays:
            raise BadValueError(
                f"tensor {tensor.name!r} is not stored; experimental_preserve_all_tensors=True"
                " keeps the result of every operator"
            )
        return self._arrays[index]

    def set(self, index: int, value: Any) -> None:
        name, given = self._input(index).name, np.asarray(value)
        held = self._arrays[index] if self.model else self.array(index)
        if (given.shape, given.dtype) != (held.shape, held.dtype):
            wanted, found = (TensorSpec(name, each.shape, each.dtype) for each in (held, given))
            raise BadValueError(f"input {name!r} must be {wanted}, not {found}")
        held[...] = given

    def invoke(self) -> None:
        if not self.model:
            raise WrongStateError("call allocate_tensors before invoke")
        results = self.model(*self._inputs)
        listed = results if isinstance(results, tuple) else (results,)
        for index, result in zip(self._kept, listed, strict=True):
            self._arrays[index], self._shapes[index] = result, result.shape

    @property
    def _inputs(self) -> list[Array]:
        return [self._arrays[index] for index in self.graph.inputs]

    def _input(self, index: int) -> Tensor:
        tensor = self.declared(index)
        if index not in self.graph.inputs:
            raise BadValueError(f"tensor {tensor.name!r} is not an input")
        return tensor

    @cached_property
    def _network(self) -> Network:
        with self._options.limits.in_force():
            return import_subgraph(dataclasses.replace(self.graph, outputs=tuple(self._kept)))

    def _opened(self, ranks: Sequence[int]) -> Network:
        """LiteRT lets any extent be resized, whatever the file declares."""
        inputs = {
            key: dataclasses.replace(spec, shape=(None,) * rank)
            for (key, spec), rank in zip(self._network.inputs.items(), ranks, strict=True)
        }
        return dataclasses.replace(self._network, inputs=inputs)

    def _infer_shapes(self) -> bool:
        """Whether it could: shapes that depend on values are known only after a run."""
        network = self._network
        every = [(i, TensorSpec("", (), self.declared(i).dtype.numpy)) for i in self._made]
        types = [TensorType(self._shapes[i], self.declared(i).dtype) for i in self.graph.inputs]
        types += [each.initial.type for each in network.state.values()]
        try:
            results = dataclasses.replace(network, outputs=every).block.trace([*map(Value, types)])
        except Undecided:
            return False
        self._shapes.update(zip(self._made, (each.shape for each in results), strict=False))
        return True
