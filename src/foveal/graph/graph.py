"""The specialised graph: immutable nodes, whose values all have known types and shapes."""

from __future__ import annotations

import hashlib
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from foveal.core.dtypes import Array, as_dtype, dense
from foveal.core.limits import CONSTANT_BYTES, require_room
from foveal.core.quantization import Quantization
from foveal.core.types import TensorType
from foveal.graph.definitions import Definition, define, with_inputs
from foveal.ir.evaluate import as_view, evaluate
from foveal.ir.traverse import postorder
from foveal.ops.definition import AnyOperator
from foveal.ops.roles import Role

_Origin: TypeAlias = bytes | int | str
"""A digest of a small constant, a large one's serial number, or a digest of how it is computed."""

_LARGEST_COMPARED_BYTES = 16384
_serials = itertools.count()
_folded: weakref.WeakValueDictionary[_Origin, Array] = weakref.WeakValueDictionary()
"""Computed constants that something still holds, so that a new input shape reuses its weights."""


class Value:
    """A tensor in a graph: an input, a constant, or a result of `producer`."""

    def __init__(self, type: TensorType, producer: Node | None = None) -> None:
        self.type = type
        self.shape, self.dtype, self.quantization = type
        self.producer = producer
        self._data: Array | None = None
        self._origin: _Origin = b""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether the contents depend on no input, though they may not be computed yet."""
        return self._data is not None or (self.producer is not None and self.producer.is_constant)

    @property
    def data(self) -> Array:
        """The contents of a constant, in any layout, computed on first use."""
        assert self.is_constant
        for value in postorder([self], Value._awaited) if self._data is None else ():
            if value._data is None and (node := value.producer):
                arrays = {tensor: source.data for source, tensor in node.placeholders.items()}
                result = node.results[node.outputs.index(value)]
                view = as_view(result, arrays)
                CONSTANT_BYTES.spend(value.type.nbytes if view is None else 0)
                value._data = evaluate(result, arrays) if view is None else view
                _folded[value._origin] = value._data
        assert self._data is not None
        return self._data

    def _awaited(self) -> Sequence[Value]:
        if self._data is None and (found := _folded.get(self._origin)) is not None:
            self._data = found
        return self.producer.inputs if self._data is None and self.producer else ()

    def __repr__(self) -> str:
        return f"Value({self.type})"


def constant(data: Array, quantization: Quantization | None = None) -> Value:
    dtype = as_dtype(data.dtype)
    value = Value(
        TensorType(data.shape, dtype, quantization and quantization.fitted(dtype, data.shape))
    )
    value._data = data if data.dtype.isnative else dense(data)
    is_small = data.nbytes <= _LARGEST_COMPARED_BYTES
    value._origin = hashlib.blake2b(value._data.tobytes()).digest() if is_small else next(_serials)
    return value


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


class Node:
    """An operator applied to arguments, in which a `Value` stands for each tensor."""

    def __init__(
        self, operator: AnyOperator, arguments: Mapping[str, Any], like: Node | None = None
    ) -> None:
        """`like` differs only in its inputs, which have the same types."""
        self.operator, self.arguments = operator, arguments
        self.uses = tuple(self._uses())
        """Each tensor argument, with the role of its parameter."""
        self.inputs = tuple(dict.fromkeys(value for value, _ in self.uses))
        self.is_constant = all(value.is_constant for value in self.inputs)
        is_alike = like and len(like.inputs) == len(self.inputs)
        self.definition: Definition = like.definition if like and is_alike else self._defined()
        self.placeholders = dict(zip(self.inputs, self.definition.placeholders, strict=True))
        self.results = self.definition.results
        self.outputs = tuple([Value(each, self) for each in self.definition.types])
        if self.is_constant:
            sources = [value._origin for value in self.inputs]
            for number, output in enumerate(self.outputs):
                output._origin = _digest(self.definition.serial, number, sources)

    def _defined(self) -> Definition:
        places = {value: place for place, value in enumerate(self.inputs)}
        types = tuple([value.type for value in self.inputs])
        definition = define(self.operator, self.map_inputs(places.__getitem__), types)
        for layout in definition.layouts:
            require_room(*layout)
        return definition

    def _uses(self) -> Iterator[tuple[Value, Role]]:
        for name in self.operator.tensor_parameters:
            argument = self.arguments[name]
            if argument is not None:
                values = argument if isinstance(argument, tuple) else (argument,)
                yield from ((value, self.operator.roles[name]) for value in values)

    def map_inputs(self, convert: Callable[[Value], Any]) -> dict[str, Any]:
        """The arguments, with `convert` applied to each input."""
        return with_inputs(self.operator, self.arguments, convert)

    def changed(self, **arguments: Any) -> Node:
        return Node(self.operator, {**self.arguments, **arguments})

    def reading(self, replaced: Mapping[Value, Value]) -> Node:
        """This node, with some inputs replaced by others of the same types."""
        if replaced.keys().isdisjoint(self.inputs):
            return self
        return Node(self.operator, self.map_inputs(lambda value: replaced.get(value, value)), self)

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    def __repr__(self) -> str:
        return f"{self.operator}({', '.join(str(value.type) for value in self.inputs)})"


def _producers(values: Iterable[Value]) -> list[Node]:
    return [value.producer for value in values if value.producer]


@dataclass(frozen=True, eq=False)
class Graph:
    """All that `outputs` are computed from; whatever they do not need is simply not in it."""

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Producers before their readers."""
        return tuple(postorder(_producers(self.outputs), lambda node: _producers(node.inputs)))

    @cached_property
    def readers(self) -> Mapping[Value, Sequence[Node]]:
        readers: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in node.inputs:
                readers.setdefault(value, []).append(node)
        return readers

    def successors(self, node: Node) -> list[Node]:
        return [reader for value in node.outputs for reader in self.readers.get(value, ())]

    @cached_property
    def returned(self) -> Counter[Value]:
        """How many of the outputs each value is."""
        return Counter(self.outputs)

    def has_one_use(self, value: Value) -> bool:
        return len(self.readers.get(value, ())) + self.returned[value] == 1

    def rewritten(self, rule: Callable[[Node, Node], Sequence[Value] | Value | None]) -> Graph:
        """A graph in which `rule(node, original)` may replace the outputs of each node.

        `node` already reads the replacements made upstream; `original` is its place in this graph.
        """
        replaced: dict[Value, Value] = {}
        for original in self.nodes:
            node = original.reading(replaced)
            outputs = rule(node, original) or node.outputs
            if outputs is not original.outputs:
                outputs = (outputs,) if isinstance(outputs, Value) else outputs
                assert [new.type for new in outputs] == [old.type for old in original.outputs]
                replaced.update(zip(original.outputs, outputs, strict=True))
        results = tuple(replaced.get(value, value) for value in self.outputs)
        return Graph(self.inputs, results) if replaced else self


def nodes_between(outputs: Iterable[Value], known: Container[Value]) -> list[Node]:
    """The nodes that compute `outputs` from constants and `known` values, producers first."""

    def makers(values: Iterable[Value]) -> list[Node]:
        return _producers(each for each in values if each not in known and not each.is_constant)

    return list(postorder(makers(outputs), lambda node: makers(node.inputs)))


def substituted(outputs: Sequence[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """`outputs`, computed from the replacement of each value that has one."""
    replaced = dict(replacements)
    for node in nodes_between(outputs, replacements):
        for old, new in zip(node.outputs, node.reading(replaced).outputs, strict=True):
            replaced.setdefault(old, new)
    return [replaced.get(value, value) for value in outputs]
