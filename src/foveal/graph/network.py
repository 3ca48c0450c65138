"""A model as an importer gives it: layers without shapes, which trace into a graph for any."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from foveal.core.errors import InputError, ModelError, UnsupportedError
from foveal.core.types import TensorSpec
from foveal.graph.build import apply
from foveal.graph.graph import Value
from foveal.ops.nn.conversion import reinterpret

Key: TypeAlias = Hashable
"""Identifies a tensor within its network: a name in ONNX, an index in TFLite."""


@dataclass(frozen=True)
class Layer:
    """One step of a model, in its format's own terms.

    `build` takes a value for each input, or `None` for an absent one, and adds the step's nodes.
    It sees shapes and constants, so shape arithmetic folds away in it; and it may hold further
    networks, as the body of a loop or branch, and trace those.
    """

    label: str
    inputs: tuple[Key | None, ...]
    outputs: tuple[Key, ...]
    build: Callable[..., Value | Sequence[Value]]


@dataclass(frozen=True)
class Network:
    """`layers` are in an order that defines each tensor before it is read."""

    inputs: Mapping[Key, TensorSpec]
    outputs: Sequence[tuple[Key, TensorSpec]]
    layers: Sequence[Layer]
    constants: Mapping[Key, Value] = field(default_factory=dict)

    def trace(self, inputs: Sequence[Value]) -> list[Value]:
        """The outputs for these inputs. On both sides, quantized tensors are plain codes."""
        values = dict(self.constants)
        for (key, spec), value in zip(self.inputs.items(), inputs, strict=True):
            same = value.quantization == spec.quantization
            values[key] = value if same else apply(reinterpret, value, spec.quantization)
        refused: list[str] = []
        for layer in self.layers:
            if refused and any(key is not None and key not in values for key in layer.inputs):
                continue
            try:
                values.update(self._trace_layer(layer, values))
            except UnsupportedError as error:
                refused.append(f"{layer.label}: {error}")
        if refused:
            raise UnsupportedError("; ".join(refused))
        results = [values[key] for key, _ in self.outputs]
        return [apply(reinterpret, each, None) if each.quantization else each for each in results]

    def _trace_layer(self, layer: Layer, values: Mapping[Key, Value]) -> dict[Key, Value]:
        try:
            built = layer.build(*(None if key is None else values[key] for key in layer.inputs))
        except InputError as error:
            # With every shape fixed by the file, only the file can be at fault.
            adaptable = any(None in spec.shape for spec in self.inputs.values())
            raise (InputError if adaptable else ModelError)(f"{layer.label}: {error}") from None
        results = [built] if isinstance(built, Value) else built
        if len(results) < len(layer.outputs):
            raise UnsupportedError(f"only the first {len(results)} of its outputs can be computed")
        return dict(zip(layer.outputs, results, strict=False))
