"""A model as an importer gives it: layers without shapes, which trace into a graph for any."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial

from foveal.core.dtypes import FLOAT16, as_dtype
from foveal.core.quantization import Quantization
from foveal.core.types import TensorSpec
from foveal.graph.build import with_quantization
from foveal.graph.graph import Value
from foveal.graph.trace.region import Key, Layer, Region

__all__ = ["STREAM", "Key", "Layer", "Network", "Variable"]


class _Implicit(Enum):
    """The keys of tensors that no file names."""

    STREAM = "the stream of random numbers"


STREAM: Key = _Implicit.STREAM
"""The key of a tensor that no file names: the stream from which a run draws random numbers."""


@dataclass(frozen=True)
class Variable:
    """A tensor that lasts from one run to the next."""

    initial: Value
    updated: Key
    """The tensor that it holds after a run."""
    shared_name: str = ""
    """What it is called by the other networks of its file, if they may use it too."""


@dataclass(frozen=True)
class Network:
    """An imported model: its interface, its weights, its state and its layers.

    `layers` are in an order that defines each tensor before it is read.
    """

    inputs: Mapping[Key, TensorSpec]
    outputs: Sequence[tuple[Key, TensorSpec]]
    layers: Sequence[Layer]
    constants: Mapping[Key, Value] = field(default_factory=dict)
    state: Mapping[Key, Variable] = field(default_factory=dict)
    external_digest: str | None = None
    """A digest of what was read from files other than the model's own."""
    optional_inputs: Mapping[Key, TensorSpec] = field(default_factory=dict)
    """The constants that a caller may replace."""

    @cached_property
    def draws(self) -> bool:
        """Whether any layer draws random numbers."""
        return any(STREAM in layer.inputs for layer in self.layers)

    def taking(self, names: Collection[str]) -> Network:
        """This network, with these optional inputs after its other inputs."""
        fed = {key: spec for key, spec in self.optional_inputs.items() if spec.name in names}
        if not fed:
            return self
        constants = {key: value for key, value in self.constants.items() if key not in fed}
        return replace(self, inputs={**self.inputs, **fed}, constants=constants, optional_inputs={})

    @cached_property
    def region(self) -> Region:
        """The whole network as one region, ready to trace.

        It takes the inputs, the state and any random stream, and gives the outputs and the next
        state. On both sides, quantized tensors are plain codes.
        """
        taken = {key: spec.quantization for key, spec in self.inputs.items()}
        taken.update({key: each.initial.quantization for key, each in self.state.items()})
        given = [key for key, _ in self.outputs] + [each.updated for each in self.state.values()]
        entries = [
            _reinterpreting("an input", _Outer(key), key, held) for key, held in taken.items()
        ]
        exits = [_reinterpreting("an output", key, _Outer(key), None) for key in given]
        inputs, outputs = ([_Outer(key) for key in keys] for keys in (taken, given))
        layers = [*entries, *self.layers, *exits]
        types = [as_dtype(spec.dtype) for _, spec in self.outputs]
        types += [each.initial.dtype for each in self.state.values()]
        halves = {key for key, dtype in zip(outputs, types, strict=True) if dtype is FLOAT16}
        return Region([*inputs, *[STREAM] * self.draws], outputs, layers, self.constants, halves)


@dataclass(frozen=True)
class _Outer:
    """The key of a tensor as the caller sees it."""

    key: Key


def _reinterpreting(
    label: str, codes: Key, result: Key, quantization: Quantization | None
) -> Layer:
    """A layer that gives the same codes under another key and quantization."""
    return Layer(label, (codes,), (result,), partial(with_quantization, quantization=quantization))
