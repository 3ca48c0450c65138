"""The tensors of one subgraph as LiteRT shows them: by index, resizable and stateful."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from foveal.core.dtypes import Array, as_dtype
from foveal.core.types import TensorSpec, TensorType
from foveal.interop.errors import BadCallError, BadValueError
from foveal.interop.litert.delegate import Delegate
from foveal.interop.litert.errors import UnsupportedFeatureError, as_litert_errors
from foveal.interop.litert.files import ModelFile, TensorSummary
from foveal.interop.litert.variables import reset_variable_tensors
from foveal.runtime.api.model import Model
from foveal.runtime.api.opening import open_network
from foveal.runtime.persist.program_cache import MOST_STORED, remembered

if TYPE_CHECKING:
    from foveal.graph.trace.network import Network


class SubgraphTensors:
    """The shapes and arrays of one subgraph's tensors, and the model that computes them.

    With `keeps_all`, the result of every operator is an output of that model.
    """

    def __init__(
        self,
        file: ModelFile,
        number: int,
        delegates: Sequence[Delegate] = (),
        *,
        keeps_all: bool = False,
    ) -> None:
        self._delegates, self._is_prepared = delegates, False
        self.graph = graph = file.subgraphs[number]
        inner = [i for i in graph.made if not graph.tensors[i].refusal] if keeps_all else []
        self._kept = list(dict.fromkeys([*graph.outputs, *inner]))
        self._imported = _ImportedSubgraph(file, number, self._kept)
        self._cache = file.cache and file.cache.including("LiteRT", number, self._kept)
        self._options, self._variables, self._allocations = file.options, file.variables, 0
        self._shapes = {i: tuple(each.default_shape) for i, each in enumerate(graph.tensors)}
        self._arrays: dict[int, Array] = {}
        self._models: dict[tuple[int, ...], Model] = {}
        """A model for each combination of the inputs' ranks. Each serves all shapes of those."""
        self.model: Model | None = None
        """The model in use. It is `None` until tensors are allocated, and after a resize."""
        self.is_shaped = False
        """Whether the shapes of its results are known before a run."""

    def declared(self, index: int) -> TensorSummary:
        """A tensor as the file declares it.

        This raises if there is none, or Foveal lacks its type.
        """
        if index not in self._shapes:
            raise BadValueError(f"there is no tensor {index!r}; the model has {len(self._shapes)}")
        tensor = self.graph.tensors[index]
        if tensor.refusal:
            raise UnsupportedFeatureError(f"tensor {tensor.name!r} has {tensor.refusal}")
        return tensor

    def spec(self, index: int) -> TensorSpec:
        """A tensor's type, with the shape that the file declares: an open extent is `None`."""
        tensor = self.declared(index)
        return TensorSpec(tensor.name, tuple(tensor.shape), np.dtype(tensor.dtype))

    def shape(self, index: int) -> tuple[int, ...]:
        return self._shapes[index]

    def details(self, index: int) -> dict[str, Any]:
        """A tensor's description, as `get_tensor_details` gives it."""
        tensor = self.declared(index)
        scales, zero_points, axis = tensor.scales, tensor.zero_points, tensor.axis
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
            "dtype": np.dtype(tensor.dtype).type,
            "quantization": (scales.item(), zero_points.item()) if is_uniform else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": axis if scales.size else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, extents: Sequence[int], *, strict: bool = False) -> None:
        tensor, shape = self._input(index), tuple(map(int, extents))
        spec = self.spec(index)
        if min(shape, default=0) < 0:
            raise BadValueError(f"input {tensor.name!r} cannot have shape {shape}")
        if strict and not spec.admits(shape):
            raise BadCallError(f"input {tensor.name!r} is {spec}, so it cannot become {shape}")
        if shape != self._shapes[index]:
            self._shapes[index], self.model = shape, None

    def allocate(self) -> None:
        """Makes the arrays and compiles, if need be. As in LiteRT, that resets variable tensors."""
        if not self.model:
            with as_litert_errors:
                self.model = self._allocated()

    def _allocated(self) -> Model:
        ranks = tuple(len(self._shapes[index]) for index in self.graph.inputs)
        if ranks not in self._models:
            cache = self._cache and self._cache.including(ranks)
            opened = open_network(partial(self._imported.opened, ranks), cache)
            self._models[ranks] = Model(opened, self._options)
        self._variables.hand_to(model := self._models[ranks])
        variables = {name: x.shape for name, x in model.shared_state.items()}
        self.is_shaped = self._infer_shapes(variables)
        self._arrays = {
            index: np.zeros(self._shapes[index], self.declared(index).dtype)
            for index in (*self.graph.inputs, *self._kept)
        }
        self._is_prepared = False
        if self.is_shaped:
            if all(
                self._shapes[i] == tuple(self.declared(i).default_shape) for i in self.graph.inputs
            ):
                model.specialise(*self._inputs)  # An app that resizes is likely to do so again.
            self._prepare(model)
            model.compile(*self._inputs, any_shape=True)
        reset_variable_tensors(model)
        return model

    def _prepare(self, model: Model) -> None:
        """Lets the delegates tune and save. If shapes depend on values, the first run calls it."""
        for delegate in self._delegates:
            delegate.prepare(model, self._inputs)
        self._is_prepared = True

    def array(self, index: int) -> Array:
        """The tensor's own memory."""
        if self.model and index in self._kept and not self.graph.tensors[index].has_contents:
            return self._arrays[index]
        tensor = self.declared(index)
        if tensor.has_contents and index not in (*self.graph.inputs, *self.graph.made):
            view = self._imported.contents(index).view()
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
        if not (self.model and index in self.graph.inputs):
            self._input(index)
        held, given = self._arrays[index] if self.model else self.array(index), np.asarray(value)
        if given.shape != held.shape or given.dtype != held.dtype:
            name = self.declared(index).name
            wanted, found = (TensorSpec(name, each.shape, each.dtype) for each in (held, given))
            raise BadValueError(f"input {name!r} must be {wanted}, not {found}")
        held[...] = given

    def invoke(self, inputs: Mapping[int, Array] = {}, out: Mapping[int, Array] = {}) -> None:
        """Runs the model. The tensors in `inputs` and `out` have those arrays as their memory."""
        if not (model := self.model):
            raise BadCallError("call allocate_tensors before invoke")
        arrays = self._arrays
        arrays.update(inputs)
        with as_litert_errors:
            self._variables.hand_to(model)
            if not self._is_prepared:
                self._prepare(model)
            results = (
                self._run_into(model, out) if out else model(*map(arrays.get, self.graph.inputs))
            )
        several: Sequence[Any] = results if type(results) is tuple else [results]
        for index, result in zip(self._kept, several, strict=True):
            arrays[index], self._shapes[index] = result, result.shape

    def _run_into(self, model: Model, out: Mapping[int, Array]) -> tuple[Array, ...]:
        feed = {spec.name: array for spec, array in zip(model.inputs, self._inputs, strict=True)}
        names = {index: spec.name for index, spec in zip(self._kept, model.outputs, strict=True)}
        results = model.run(feed, out={names[index]: array for index, array in out.items()})
        return tuple(results[name] for name in names.values())

    def runs_on_first_backend(self) -> bool:
        """Whether no operator is left to a later back end, for the present inputs."""
        self.allocate()
        assert self.model
        first = self._options.backends[0].partition(":")[0]
        with as_litert_errors:
            return all(backend == first for backend, _ in self.model.shares(*self._inputs))

    @property
    def _inputs(self) -> list[Array]:
        return [self._arrays[index] for index in self.graph.inputs]

    def _input(self, index: int) -> TensorSummary:
        tensor = self.declared(index)
        if index not in self.graph.inputs:
            raise BadValueError(f"tensor {tensor.name!r} is not an input")
        return tensor

    def _infer_shapes(self, variables: Mapping[str, tuple[int, ...]]) -> bool:
        """Works out each result's shape. Returns whether it could: some depend on values."""
        given = [self._shapes[index] for index in self.graph.inputs]
        cache = self._cache if self._allocations < MOST_STORED else None
        self._allocations += 1
        infer = partial(self._imported.shapes_for, given, variables)
        shapes = remembered(cache, ("shapes", given, *variables.values()), infer)
        self._shapes.update(zip(self.graph.made, map(tuple, shapes or ()), strict=False))
        return shapes is not None


class _ImportedSubgraph:
    """A subgraph's operators and weights. Only their use imports the compiler."""

    def __init__(self, file: ModelFile, number: int, kept: Sequence[int]) -> None:
        self._file, self._number, self._kept = file, number, kept

    def contents(self, index: int) -> Array:
        constant = self._file.parsed.subgraphs[self._number].tensors[index].contents
        assert constant
        return constant.data

    @cached_property
    def _network(self) -> Network:
        from foveal.formats.tflite.importer import import_subgraph

        graph = self._file.parsed.subgraphs[self._number]
        with self._file.options.limits.in_force():
            return import_subgraph(dataclasses.replace(graph, outputs=tuple(self._kept)))

    def opened(self, ranks: Sequence[int]) -> Network:
        """The network with every extent open, since LiteRT lets any be resized."""
        inputs = {
            key: dataclasses.replace(spec, shape=(None,) * rank)
            for (key, spec), rank in zip(self._network.inputs.items(), ranks, strict=True)
        }
        return dataclasses.replace(self._network, inputs=inputs)

    def shapes_for(
        self, inputs: Sequence[tuple[int, ...]], variables: Mapping[str, tuple[int, ...]]
    ) -> list[tuple[int, ...]] | None:
        """The shape of each operator's results, or `None` if one depends on values.

        `variables` has the present shape of each resource variable.
        """
        from foveal.graph.graph import Value
        from foveal.graph.trace.decisions import Undecided

        network, (tensors, indices, _, made) = self._network, self._file.subgraphs[self._number]
        every = [(i, TensorSpec("", (), np.dtype(tensors[i].dtype))) for i in made]
        dtypes = [as_dtype(tensors[index].dtype) for index in indices]
        types = list(map(TensorType, inputs, dtypes))
        types += [
            each.initial.type._replace(shape=variables.get(each.shared_name, each.initial.shape))
            for each in network.state.values()
        ]
        types += [TensorType((2,), as_dtype(np.uint64))] * network.draws
        try:
            results = dataclasses.replace(network, outputs=every).region.trace([*map(Value, types)])
        except Undecided:
            return None
        return [each.shape for each in results[: len(made)]]
