"""A model as an importer gives it: layers without shapes, which trace into a graph for any."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from foveal.core.quantization import Quantization
from foveal.core.types import TensorSpec
from foveal.graph.block import Block, Key, Layer
from foveal.graph.build import with_quantization
from foveal.graph.graph import Value

__all__ = ["Key", "Layer", "Network", "Variable"]


@dataclass(frozen=True)
class Variable:
    """A tensor that lasts from one run to the next."""

    initial: Value
    updated: Key
    """The tensor that it holds after a run."""


@dataclass(frozen=True)
class Network:
    """`layers` are in an order that defines each tensor before it is read."""

    inputs: Mapping[Key, TensorSpec]
    outputs: Sequence[tuple[Key, TensorSpec]]
    layers: Sequence[Layer]
    constants: Mapping[Key, Value] = field(default_factory=dict)
    state: Mapping[Key, Variable] = field(default_factory=dict)
    external_digest: str | None = None
    """Of what it has read from files other than the model's own."""

    @cached_property
    def block(self) -> Block:
        """From the inputs and the state, to the outputs and the next state.

        On both sides, quantized tensors are plain codes.
        """
        taken = {key: spec.quantization for key, spec in self.inputs.items()}
        taken.update({key: each.initial.quantization for key, each in self.state.items()})
        given = [key for key, _ in self.outputs] + [each.updated for each in self.state.values()]
        entries = [_meaning("an input", _Outer(key), key, steps) for key, steps in taken.items()]
        exits = [_meaning("an output", key, _Outer(key), None) for key in given]
        inputs, outputs = ([_Outer(key) for key in keys] for keys in (taken, given))
        return Block(inputs, outputs, [*entries, *self.layers, *exits], self.constants)


@dataclass(frozen=True)
class _Outer:
    """The key of a tensor as the caller sees it."""

    key: Key


def _meaning(label: str, codes: Key, result: Key, quantization: Quantization | None) -> Layer:
    return Layer(label, (codes,), (result,), partial(with_quantization, quantization=quantization))
