"""Regions of a model's layers, and their tracing up to the end or to a graph break."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TypeAlias

from foveal.core.dtypes import FLOAT16, FLOAT32, Array
from foveal.core.errors import InputError, UnsupportedError
from foveal.core.interrupts import setting
from foveal.core.limits import CONSTANT_BYTES, NODES, operators_worth
from foveal.graph.build import apply, with_quantization
from foveal.graph.graph import Value, constant, current_layers, substituted
from foveal.graph.shapes.arithmetic import folded, tensor_of
from foveal.graph.trace.decisions import Answer, Retrace, Undecided
from foveal.graph.trace.sequences import is_sequence
from foveal.ir.shapes import map_dims
from foveal.ops.nn.conversion import astype
from foveal.ops.procedures import Procedure

Key: TypeAlias = Hashable
"""Identifies a tensor within its region: a name in ONNX, an index in TFLite."""

Completion: TypeAlias = Callable[[Sequence[Value]], list[Value]]
"""Gives a layer's results from those of its procedure, which may leave out constant ones."""

within_a_loop: ContextVar[bool] = ContextVar("the layer being built is repeated", default=False)


@dataclass(frozen=True)
class Layer:
    """One operator of a model, in its format's own terms.

    `build` takes a value for each input, or `None` for an absent one, and adds the layer's nodes.
    It sees shapes and constants, so shape arithmetic folds away in it; and it may hold further
    regions, as the body of a loop or branch, and trace those. `label` names it in errors.
    """

    label: str
    inputs: tuple[Key | None, ...]
    outputs: tuple[Key, ...]
    build: Callable[..., Value | Sequence[Value]]
    name: str = ""
    """What the model calls it, for plans. Without one, it goes by the layer that holds it."""
    takes_sequences: bool = False
    """Whether an input may be a sequence of tensors."""
    operator: str = ""
    """The format's name for its operator, where a layer that holds this one needs to know."""


class OutlinedRun(Undecided):
    """Raised when a layer's region cannot join the graph around it, and is compiled by itself.

    `procedure` takes `arguments`, and each call that it makes of `region` also takes `captured`.
    """

    def __init__(
        self,
        message: str,
        region: Region,
        procedure: Procedure,
        arguments: Sequence[Value],
        captured: Sequence[Value],
        completed: Completion,
    ) -> None:
        super().__init__(message, *arguments, *captured)
        self.region, self.procedure, self.completed = region, procedure, completed
        self.argument_count = len(arguments)


@dataclass(frozen=True, eq=False)
class Region:
    """A model's graph, or the body of a branch, loop or function.

    `layers` are in an order that defines each tensor before it is read. They read float16 tensors
    as float32, so what lies between them is rounded to half only where a layer casts to it.
    """

    inputs: Sequence[Key]
    outputs: Sequence[Key]
    layers: Sequence[Layer]
    constants: Mapping[Key, Value]
    half_outputs: Collection[Key] = ()
    """The outputs that it gives as float16."""
    is_repeated: bool = False
    """Whether it lies within a loop, with whose iterations those of its own loops are counted."""

    def start(self, inputs: Sequence[Value]) -> list[Value] | GraphBreak:
        """The outputs for these inputs, or the first graph break."""
        return self.resume({**self.constants, **dict(zip(self.inputs, inputs, strict=True))}, 0)

    def trace(self, inputs: Sequence[Value]) -> list[Value]:
        """The outputs, all in one graph. Raises `Undecided` at a graph break."""
        reached = self.start(inputs)
        if isinstance(reached, GraphBreak):
            raise Undecided(f"{reached.layer.label}: {reached.need}")
        return reached

    def trace_whole(self, inputs: Sequence[Value]) -> list[Value]:
        """As `trace`, but it fixes symbolic extents if need be, so that short loops unroll."""
        if any(value.is_symbolic for value in inputs):
            with suppress(Undecided):
                return self.trace(inputs)
            map_dims(int, tuple(value.shape for value in inputs))
        return self.trace(inputs)

    def given(self, constants: Mapping[Key, Value]) -> Region:
        """This region, with some of its inputs fixed."""
        inputs = [key for key in self.inputs if key not in constants]
        return replace(self, inputs=inputs, constants={**self.constants, **constants})

    @NODES.counting()
    @CONSTANT_BYTES.counting()
    def resume(
        self, values: dict[Key, Value], first: int, answers: Sequence[Answer] = ()
    ) -> list[Value] | GraphBreak:
        """The outputs or the next graph break, after tracing the layers from `first` on.

        It adds their results to `values`. `answers` are for layer `first`.
        """
        refused: list[str] = []
        around = current_layers.get()
        with setting(within_a_loop, self.is_repeated), setting(current_layers, around):
            for position, layer in enumerate(self.layers[first:], first):
                if refused and any(key is not None and key not in values for key in layer.inputs):
                    continue
                current_layers.set((layer.name,) if layer.name else around)
                try:
                    _trace_layer(layer, values, answers)
                except Undecided as need:
                    if not refused:
                        return GraphBreak(
                            self, values, position, answers, need.with_traceback(None)
                        )
                except UnsupportedError as error:
                    refused.append(f"{layer.label}: {error}")
                except InputError as error:
                    raise InputError(f"{layer.label}: {error}") from None
                answers = ()
        if refused:
            raise UnsupportedError("; ".join(refused))
        return [
            _rounded_to_half(values[key]) if key in self.half_outputs else _read(values, key)
            for key in self.outputs
        ]


@dataclass(frozen=True, eq=False)
class GraphBreak:
    """A trace that waits at one layer. It can be continued many times, in different ways."""

    region: Region
    values: Mapping[Key, Value]
    position: int
    answers: Sequence[Answer]
    need: Undecided

    @property
    def layer(self) -> Layer:
        return self.region.layers[self.position]

    @property
    def live(self) -> list[Value]:
        """The values that this layer and the rest of the region read."""
        read = [key for layer in self.region.layers[self.position :] for key in layer.inputs]
        return [self.values[key] for key in (*read, *self.region.outputs) if key in self.values]

    def with_contents(self, contents: Array | list[int]) -> list[Value] | GraphBreak:
        """Continues with the elements of the value that was asked for, which may be sizes."""
        (asked,) = self.need.values
        if isinstance(contents, list):
            known = tensor_of(contents, asked.shape, asked.dtype)
        else:
            known = constant(contents.reshape(asked.shape))
        answers = (*self.answers, Answer(asked, with_quantization(known, asked.quantization)))
        return self.region.resume(dict(self.values), self.position, answers)

    def with_results(self, results: Sequence[Value]) -> list[Value] | GraphBreak:
        """Continues after an outlined layer, with the results of its procedure."""
        assert isinstance(self.need, OutlinedRun)
        results = self.need.completed(results)
        values = {**self.values, **dict(zip(self.layer.outputs, results, strict=False))}
        return self.region.resume(values, self.position + 1)


def _read(values: dict[Key, Value], key: Key) -> Value:
    """A tensor as layers see it, with float16 widened to float32."""
    if (value := values[key]).dtype is FLOAT16:
        value = values[key] = apply(astype, value, FLOAT32)
    return value


def _rounded_to_half(value: Value) -> Value:
    return apply(astype, value, FLOAT16) if value.dtype is FLOAT32 else value


def _trace_layer(layer: Layer, values: dict[Key, Value], answers: Sequence[Answer]) -> None:
    """Builds one layer, and adds its outputs to `values`."""
    NODES.spend(operators_worth(len(layer.inputs) + len(layer.outputs)))
    inputs = [None if key is None else _read(values, key) for key in layer.inputs]
    if not layer.takes_sequences and any(map(is_sequence, filter(None, inputs))):
        raise UnsupportedError("it is given a sequence in place of a tensor")
    retrace = Retrace(answers, values)

    def without_repeats(made: Sequence[Value]) -> Sequence[Value]:
        """`made`, reading the values that have already run in place of this retrace's copies."""
        if not retrace.originals:
            return made
        return substituted(made, {**{each: each for each in inputs if each}, **retrace.originals})

    try:
        built = retrace.build(layer.build, inputs)
    except Undecided as need:
        need.values = tuple(without_repeats(need.values))
        raise
    results = without_repeats([built] if isinstance(built, Value) else built)
    if len(results) < len(layer.outputs):
        raise UnsupportedError(f"only the first {len(results)} of its outputs can be computed")
    values.update(zip(layer.outputs, map(folded, results), strict=False))
    values.update(zip(retrace.shared, without_repeats([*retrace.shared.values()]), strict=True))
    for asked, known in answers:
        # Later layers need not ask again, and their shape arithmetic folds.
        keys = [key for key, value in values.items() if value is asked]
        values.update(dict.fromkeys(keys, known))
