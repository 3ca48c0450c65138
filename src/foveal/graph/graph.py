"""The graph: immutable nodes, whose values have known types, and known or symbolic extents."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeAlias

from foveal.core.dtypes import Array, as_dtype, dense
from foveal.core.interrupts import setting
from foveal.core.limits import CONSTANT_BYTES, require_indexable
from foveal.core.quantization import Quantization
from foveal.core.types import TensorType
from foveal.core.weak import WeakValues
from foveal.graph.definition.access import AccessPattern
from foveal.graph.definition.arguments import with_inputs
from foveal.graph.definition.definitions import DIGEST_BYTES, Definition, define
from foveal.graph.definition.stages import Stages
from foveal.ir.evaluate import as_view, evaluate
from foveal.ir.expr import Expr
from foveal.ir.shapes import certainly_equal, is_symbolic
from foveal.ir.tensor import Tensor, const_tensor
from foveal.ir.traverse import hinted, postorder
from foveal.ops.definition import AnyOperator
from foveal.ops.nn.attention import attention
from foveal.ops.nn.index_ranges import INDEX_RANGES, IndexRange
from foveal.ops.nn.matrix import matmul
from foveal.ops.nn.movement import reshape
from foveal.ops.nn.softmaxes import softmax
from foveal.ops.roles import Role

_Origin: TypeAlias = bytes
"""A constant's identity: a digest of its contents or computation, or if large, a serial number."""

_LARGEST_COMPARED_BYTES = 16384
_serials = itertools.count()
_folded: WeakValues[_Origin, Array] = WeakValues()
"""Computed constants that something still holds, so that a new input shape reuses its weights."""

current_layers: ContextVar[tuple[str, ...]] = ContextVar("foveal layer names", default=())
"""The `layers` of each new node: those of the layer being traced, or the node being rewritten."""


class Value:
    """A tensor in a graph: an input, a constant, or a result of `producer`."""

    __slots__ = (
        "_data",
        "_origin",
        "dtype",
        "elements",
        "is_constant",
        "is_static",
        "producer",
        "quantization",
        "shape",
        "type",
    )

    def __init__(self, type: TensorType, producer: Node | None = None) -> None:
        self.type = type
        self.shape, self.dtype, self.quantization = type
        if producer is None:  # A node checks its own results.
            require_indexable(self.shape)
        self.producer = producer
        self.is_constant: bool = producer is not None and producer.is_constant
        """Whether the contents depend on no input, though they may not be computed yet."""
        self.is_static: bool = producer is not None and producer.is_static
        """Whether the contents depend on no more than the shapes of the inputs."""
        self.elements: list[Expr] | None = None
        """The elements of a small static value, once shape arithmetic has worked them out."""
        self._data: Array | None = None
        self._origin: _Origin = b""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(self.shape)

    @property
    def data(self) -> Array:
        """The contents of a constant, in any layout, computed on first use."""
        assert self.is_constant
        if self._data is not None:
            return self._data
        for value in postorder([self], Value._inputs_for_origin):
            if not value._origin and (node := value.producer):
                recipe = b"".join([node.definition.digest, *map(_origin, node.inputs)])
                value._origin = _digest(recipe, b"result %d" % node.outputs.index(value))
        for value in postorder([self], Value._awaited):
            if value._data is None and (node := value.producer):
                node.unchecked_indices()
                arrays = {tensor: source.data for source, tensor in node.placeholders.items()}
                result = node.results[node.outputs.index(value)]
                view = as_view(result, arrays)
                CONSTANT_BYTES.spend(value.type.nbytes if view is None else 0)
                value._data = evaluate(result, arrays) if view is None else view
                _folded.setdefault(value._origin, value._data)
        assert self._data is not None
        return self._data

    @property
    def identity(self) -> Hashable:
        """A key that two values share only if they are equal, as small constants may be."""
        return (self._origin, self.type) if self._origin and not self.producer else self

    def _inputs_for_origin(self) -> Sequence[Value]:
        """The inputs from which its origin is yet to be found. Most constants never need one."""
        return self.producer.inputs if self.producer and not self._origin else ()

    def _awaited(self) -> Sequence[Value]:
        """The inputs that must be computed first. There are none if it was folded before."""
        if self._data is None and (found := _folded.get(self._origin)) is not None:
            self._data = found
        return self.producer.inputs if self._data is None and self.producer else ()

    def __repr__(self) -> str:
        return f"Value({self.type})"


def constant(data: Array, quantization: Quantization | None = None) -> Value:
    """A value that holds `data`, which is not copied and must not change."""
    dtype = as_dtype(data.dtype)
    value = Value(
        TensorType(data.shape, dtype, quantization and quantization.fitted(dtype, data.shape))
    )
    value.is_constant = value.is_static = True
    value._data = data if data.dtype.isnative else dense(data)
    if data.nbytes <= _LARGEST_COMPARED_BYTES:
        value._origin = _digest(value._data.tobytes(), b"contents")
    else:
        value._origin = next(_serials).to_bytes(DIGEST_BYTES)
    return value


_is_constant, _is_static, _origin, _producer, _type = map(
    attrgetter, ("is_constant", "is_static", "_origin", "producer", "type")
)


def _digest(spelling: bytes, kind: bytes) -> _Origin:
    return hashlib.blake2b(spelling, digest_size=DIGEST_BYTES, person=kind).digest()


class Node:
    """An operator applied to arguments, in which a `Value` stands for each tensor."""

    __slots__ = (
        "definition",
        "inputs",
        "is_constant",
        "is_static",
        "layers",
        "may_hold_scores",
        "operator",
        "outputs",
    )

    def __init__(self, operator: AnyOperator, arguments: Mapping[str, Any]) -> None:
        places: dict[Value, int] = {}
        placed = with_inputs(operator, arguments, lambda v: places.setdefault(v, len(places)))
        definition = define(operator, placed, tuple(map(_type, places)))
        self._connect(definition, tuple(places))
        if not self.may_hold_scores:
            definition.require_room()
        self.layers = current_layers.get()
        """The model's names for the layers that it comes from. They are in no key or kernel."""

    def _connect(self, definition: Definition, inputs: tuple[Value, ...]) -> None:
        self.definition, self.operator, self.inputs = definition, definition.operator, inputs
        self.is_static: bool = all(map(_is_static, inputs))
        self.is_constant: bool = not definition.is_symbolic and all(map(_is_constant, inputs))
        self.may_hold_scores: bool = not self.is_static and _may_hold_scores(self.operator, inputs)
        """Whether attention may leave its tensors unstored. If so, placement checks their sizes."""
        self.outputs = tuple([Value(each, self) for each in definition.types])

    @property
    def arguments(self) -> dict[str, Any]:
        """Every argument by name, with a `Value` for each tensor."""
        return with_inputs(self.operator, self.definition.arguments, self.inputs.__getitem__)

    @property
    def placeholders(self) -> dict[Value, Tensor]:
        """For each input, the tensor that stands for it in the definition's stages."""
        return dict(zip(self.inputs, self.definition.placeholders, strict=True))

    def placeholder_of(self, value: Value) -> Tensor:
        return self.definition.placeholders[self.inputs.index(value)]

    @property
    def access(self) -> AccessPattern:
        return self.definition.access

    @property
    def stages(self) -> Stages:
        return self.definition.stages

    @property
    def results(self) -> tuple[Tensor, ...]:
        return self.definition.results

    @property
    def uses(self) -> list[tuple[Value, Role]]:
        """Each tensor argument, with the role of its parameter."""
        return [
            (self.inputs[place], self.operator.roles[name])
            for name in self.operator.tensor_parameters
            if (places := self.definition.arguments[name]) is not None
            for place in (places if isinstance(places, tuple) else (places,))
        ]

    def reads_elementwise(self, value: Value) -> bool:
        """Whether each result needs only the element of this input at its own position."""
        return self.placeholder_of(value) in self.access.elementwise

    def reads_channelwise(self, value: Value) -> bool:
        """Whether each result needs only its own channel (last axis) of this input."""
        return self.placeholder_of(value) in self.access.channelwise

    def loads_of(self, value: Value) -> int:
        """How many elements of this input it loads in all, at the hints of any symbolic sizes."""
        return hinted(self.access.reads.get(self.placeholder_of(value), 0))

    def reuse_of(self, value: Value) -> float:
        """How often it loads each element of this input, on average."""
        return self.loads_of(value) / max(hinted(value.type.size), 1)

    def unchecked_indices(self) -> tuple[Value, IndexRange] | None:
        """The input whose range a run must check, if there is one. A constant is checked now."""
        if not (entry := INDEX_RANGES.get(self.operator)):
            return None
        (name, range_of), arguments = entry, self.arguments
        indices, wanted = arguments[name], range_of(**arguments)
        if indices is None or certainly_equal(indices.type.size, 0):
            return None
        if not indices.quantization and wanted.holds(*indices.dtype.limits):
            return None
        if not indices.is_constant:
            return indices, wanted
        wanted.check(const_tensor(indices.data, indices.quantization), self.operator.name)
        return None

    def map_inputs(self, convert: Callable[[Value], Any]) -> dict[str, Any]:
        """The arguments, with `convert` applied to each input."""
        return with_inputs(self.operator, self.arguments, convert)

    def changed(self, **arguments: Any) -> Node:
        """This node with other arguments. It also takes the names of any node being rewritten."""
        node = Node(self.operator, {**self.arguments, **arguments})
        node.layers = tuple(dict.fromkeys(self.layers + node.layers))
        return node

    def reading(self, replaced: Mapping[Value, Value]) -> Node:
        """This node, with some inputs replaced by others of the same types."""
        inputs = tuple(map(replaced.get, self.inputs, self.inputs))
        if inputs == self.inputs:
            return self
        if len(set(inputs)) < len(inputs):
            node = Node(self.operator, self.map_inputs(lambda value: replaced.get(value, value)))
        else:
            # Passes copy most of a graph this way, so the definition is not looked up again.
            node = Node.__new__(Node)
            node._connect(self.definition, inputs)
        node.layers = self.layers
        return node

    @property
    def output(self) -> Value:
        """The result of a node that has just one."""
        (only,) = self.outputs
        return only

    def __repr__(self) -> str:
        return f"{self.operator}({', '.join(str(value.type) for value in self.inputs)})"


def _may_hold_scores(operator: AnyOperator, inputs: Sequence[Value]) -> bool:
    if operator in (matmul, attention):
        return True
    passes_them_on = operator.is_pointwise or operator in (softmax, reshape)
    return passes_them_on and any(v.producer and v.producer.may_hold_scores for v in inputs)


def _producers(values: Iterable[Value]) -> list[Node]:
    """The nodes that compute these values. Inputs and plain constants have none."""
    return [value.producer for value in values if value.producer]


def _awaited_by(node: Node) -> Iterable[Node]:
    """The nodes that compute this node's inputs."""
    return filter(None, map(_producer, node.inputs))


@dataclass(frozen=True, eq=False)
class Graph:
    """The nodes that compute `outputs` from `inputs`.

    Nodes are found by walking back from the outputs, so there is never dead code to remove.
    """

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node, with producers before their readers."""
        return tuple(postorder(_producers(self.outputs), _awaited_by))

    @cached_property
    def readers(self) -> Mapping[Value, Sequence[Node]]:
        """The nodes that read each value, in order. A value that none reads has no entry."""
        readers: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for value in node.inputs:
                readers.setdefault(value, []).append(node)
        return readers

    @cached_property
    def operators(self) -> set[AnyOperator]:
        return {node.operator for node in self.nodes}

    def successors(self, node: Node) -> list[Node]:
        return [reader for value in node.outputs for reader in self.readers.get(value, ())]

    @cached_property
    def returned(self) -> Counter[Value]:
        """How many times each value occurs among the outputs."""
        return Counter(self.outputs)

    def has_one_use(self, value: Value) -> bool:
        """Whether the value is read by one node or is returned once, and no more."""
        return len(self.readers.get(value, ())) + self.returned[value] == 1

    def rewritten(self, rule: Callable[[Node, Node], Sequence[Value] | Value | None]) -> Graph:
        """A graph in which `rule(node, original)` may replace the outputs of each node.

        The rule sees producers first, and returns values of the same types, or `None` to keep the
        node. `node` already reads the replacements made upstream. `original` is the same node in
        this graph, so it is the one to use for `readers` and `has_one_use`.
        """
        replaced: dict[Value, Value] = {}
        with setting(current_layers, ()):
            for original in self.nodes:
                current_layers.set(original.layers)
                node = original.reading(replaced) if replaced else original
                if made := rule(node, original):
                    outputs = (made,) if isinstance(made, Value) else made
                    assert [new.type for new in outputs] == [old.type for old in original.outputs]
                    replaced.update(zip(original.outputs, outputs, strict=True))
                elif node is not original:
                    replaced.update(zip(original.outputs, node.outputs, strict=True))
        results = tuple(replaced.get(value, value) for value in self.outputs)
        return Graph(self.inputs, results) if replaced else self


def nodes_between(outputs: Iterable[Value], known: Container[Value]) -> list[Node]:
    """The nodes that compute `outputs` from constants and `known` values, producers first."""

    def makers(values: Iterable[Value]) -> list[Node]:
        return _producers(each for each in values if each not in known and not each.is_constant)

    return list(postorder(makers(outputs), lambda node: makers(node.inputs)))


def substituted(outputs: Sequence[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """`outputs`, computed from the replacement of each value that has one."""
    if all(old is new for old, new in replacements.items()):
        return list(outputs)
    return substitute_further(outputs, dict(replacements))


def substitute_further(outputs: Sequence[Value], replaced: dict[Value, Value]) -> list[Value]:
    """As `substituted`, but it adds each copy to `replaced`, so a later call copies none again."""
    for node in nodes_between(outputs, replaced):
        for old, new in zip(node.outputs, node.reading(replaced).outputs, strict=True):
            replaced.setdefault(old, new)
    return [replaced.get(value, value) for value in outputs]
