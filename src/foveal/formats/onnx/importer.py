"""From an ONNX graph to a network."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foveal.core.errors import InputError, ModelError, UnsupportedError
from foveal.core.limits import CONSTANT_BYTES, NODES, operators_worth, require_within
from foveal.core.types import TensorType
from foveal.formats.call_limits import require_modest_calls
from foveal.formats.converters import Converter
from foveal.formats.network_builder import NetworkBuilder, without_trailing_absent
from foveal.formats.onnx import functions
from foveal.formats.onnx.families import CONVERTERS
from foveal.formats.onnx.liveness import needed_names
from foveal.formats.onnx.messages import (
    ELEMENT_TYPE_NAMES,
    AttributeType,
    ElementType,
    FunctionProto,
    GraphProto,
    NodeProto,
)
from foveal.formats.onnx.reader import (
    OnnxReader,
    is_standard,
    misread_storage,
    operator_name,
    require_tensor,
)
from foveal.formats.onnx.sequences import TAKES_SEQUENCES
from foveal.formats.subgraphs import Subgraph
from foveal.graph.graph import Value
from foveal.graph.trace.network import STREAM, Network
from foveal.graph.trace.region import Key, Layer, Region
from foveal.ir.shapes import map_dims

if TYPE_CHECKING:
    from onnx import ValueInfoProto

_BODIES_KEPT = 16
_FIRST_IR_WITH_DEFAULTS = 4
"""Before this IR version, every initializer was listed as an input, and none could be replaced."""


@NODES.counting()
@CONSTANT_BYTES.counting()
def import_onnx(content: bytes | memoryview, path: Path | None = None) -> Network:
    """The network in an ONNX file. `path` is where that lies, which external data needs."""
    reader, builder = OnnxReader(content, path), NetworkBuilder()
    graph = reader.graph
    require_modest_calls(graph, functools.partial(_contents, reader))
    _add_interface(reader, builder)
    _GraphImporter(reader, builder).add(graph)
    return replace(builder.network(), external_digest="".join(reader.external_digests) or None)


def _add_interface(reader: OnnxReader, builder: NetworkBuilder) -> None:
    """Adds the model's inputs, optional inputs and outputs."""
    graph = reader.graph
    for declared in _true_inputs(graph):
        with builder.importing("an input", f"input {declared.name!r}"):
            builder.inputs.append((declared.name, reader.spec(declared)))
    defaults = (
        _initializer_types(graph) if reader.model.ir_version >= _FIRST_IR_WITH_DEFAULTS else {}
    )
    for declared in (each for each in graph.input if each.name in defaults):
        # If its type is refused, so is its default, wherever that is read.
        with builder.importing("an input", f"input {declared.name!r}"), suppress(UnsupportedError):
            spec = reader.spec(declared, defaults[declared.name])
            builder.optional_inputs.append((declared.name, spec))
    are_typed = all(each.type.tensor_type.elem_type for each in graph.output)
    inferred = {} if are_typed else reader.inferred_types
    for declared in graph.output:
        with builder.importing("an output", f"output {declared.name!r}"):
            spec = reader.spec(declared, inferred.get(declared.name) or ElementType.FLOAT)
            builder.outputs.append((declared.name, spec))


def _contents(reader: OnnxReader, graph: Any) -> tuple[int, list[Any]]:
    """The number of operators in a graph or a function, and the graphs and functions it calls."""
    called = [reader.function_for(node) for node in graph.node]
    held = [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
    return _operators_in(graph), [*filter(None, called), *held]


def _operators_in(graph: Any) -> int:
    return sum(operators_worth(len(node.input) + len(node.output)) for node in graph.node)


def _true_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """The graph's inputs that have no initializer."""
    weights = _initializer_types(graph)
    return [declared for declared in graph.input if declared.name not in weights]


def _initializer_types(graph: GraphProto) -> dict[str, int]:
    tensors = (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer))
    return {tensor.name: tensor.data_type for tensor in tensors}


@dataclass(frozen=True)
class _GraphImporter:
    """Imports one graph: the model's, a subgraph, or the body of a function."""

    reader: OnnxReader
    builder: NetworkBuilder
    depth: int = 0
    """How many graphs it lies within."""

    def add(self, graph: GraphProto) -> None:
        """Adds the constants and the layers that the graph's outputs need."""
        needed = needed_names(graph)
        literals = {name for n in graph.node if n.op_type == "Constant" for name in n.output}
        self._add_initializers(graph, needed - literals)
        NODES.spend(_operators_in(graph))
        for number, node in enumerate(graph.node):
            if not needed.isdisjoint(node.output):
                kind = repr(operator_name(node))
                label = f"{kind} node {node.name or number!r}"
                with self.builder.importing(kind, label):
                    self.builder.add(replace(self._layer(node, label), name=self._name_of(node)))

    def _name_of(self, node: NodeProto) -> str:
        """The node's name. In the model's own graph, a node without one takes its output's."""
        name: str | bytes = node.name or ("" if self.depth else next(filter(None, node.output), ""))
        # Protobuf gives bytes for a name that is not UTF-8.
        return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name

    def _add_initializers(self, graph: GraphProto, names: Collection[str]) -> None:
        """Adds the named constants. Of several with one name the last wins, as in ONNX Runtime."""
        reader, misread = self.reader, misread_storage(graph)
        readers = {
            tensor.name: functools.partial(reader.constant, tensor, stored)
            for tensor, stored in reader.initializers(graph)
        }
        for sparse in graph.sparse_initializer:
            readers[sparse.values.name] = functools.partial(reader.sparse_constant, sparse)
        for name in (each for each in readers if each in names):
            with self.builder.importing("a constant", f"tensor {name!r}"):
                if name in misread:
                    raise UnsupportedError(f"type {ELEMENT_TYPE_NAMES[misread[name]]}")
                self.builder.constants.append((name, readers[name]()))

    def _region(self, graph: GraphProto) -> tuple[Region, Sequence[Key]]:
        """A graph within this one, and the names that it reads from around it."""
        # A graph that is handed to a function is counted once beforehand, but may be used often.
        require_within("nesting", self.depth + 1, "the depth of its subgraphs")
        inner = replace(self, builder=self.builder.nested(), depth=self.depth + 1)
        for declared in (*graph.input, *graph.output):
            with inner.builder.importing("a subgraph", f"tensor {declared.name!r}"):
                if not declared.type.HasField("sequence_type"):
                    require_tensor(declared)
        inner.add(graph)
        inputs = [declared.name for declared in _true_inputs(graph)]
        region = inner.builder.region(inputs, [declared.name for declared in graph.output])
        return region, region.inputs[len(inputs) :]

    def _casts_like_halves(self, node: NodeProto) -> bool:
        """Whether the node is a `CastLike` to float16.

        A layer reads halves as float32, so only the file can tell that they were halves.
        """
        if self.depth or operator_name(node) != "CastLike" or len(node.input) != 2:
            return False
        return self.reader.inferred_types.get(node.input[1]) == ElementType.FLOAT16

    def _layer(self, node: NodeProto, label: str) -> Layer:
        """The layer for a node, from the model's function, a converter or the standard's body."""
        if function := self.reader.function_for(node):
            return _call(node, label, self._function_region(function, node))
        if self._casts_like_halves(node):
            to = {"name": "to", "type": AttributeType.INT, "i": ElementType.FLOAT16}
            node = NodeProto(
                op_type="Cast", input=node.input[:1], output=node.output, attribute=[to]
            )
        graphs = {
            a.name: self._region(a.g) for a in node.attribute if a.type == AttributeType.GRAPH
        }
        try:
            converter = CONVERTERS.find(operator_name(node), self.reader.opset)
        except UnsupportedError:
            if not is_standard(node):
                raise
            return self._standard_call(node, label)
        return self._converted(node, label, converter, graphs)

    def _converted(
        self,
        node: NodeProto,
        label: str,
        converter: Converter,
        graphs: Mapping[str, tuple[Region, Sequence[Key]]],
    ) -> Layer:
        """The layer for a node that has a converter. `graphs` are its subgraphs, by attribute."""
        inputs = without_trailing_absent([name or None for name in node.input])
        named = without_trailing_absent([name or None for name in node.output])
        outputs = tuple(name or object() for name in named)
        build = converter.bind(inputs, self.reader.attributes(node), {"output_count": len(outputs)})
        self.reader.check_against_schema(node)
        if converter.draws:
            return Layer(label, (STREAM, *inputs), outputs, lambda s, *xs: build(*xs, stream=s))
        if not graphs:
            kind = operator_name(node)
            return Layer(
                label,
                inputs,
                outputs,
                build,
                takes_sequences=kind in TAKES_SEQUENCES,
                operator=kind,
            )
        outer = tuple(dict.fromkeys(key for _, keys in graphs.values() for key in keys))

        def with_subgraphs(*values: Value) -> Value | Sequence[Value]:
            around = dict(zip(outer, values[len(inputs) :], strict=True))
            subgraphs = {
                name: Subgraph(region, {key: around[key] for key in keys})
                for name, (region, keys) in graphs.items()
            }
            return build(*values[: len(inputs)], **subgraphs)

        return Layer(label, (*inputs, *outer), outputs, with_subgraphs, takes_sequences=True)

    def _function_region(self, function: FunctionProto, call: NodeProto) -> Region:
        """The body of a function, for one call of it."""
        callee = replace(self, reader=self.reader.within(function))
        try:
            body = functions.instantiated(function, call)
        except UnicodeDecodeError:  # Protobuf reads such a name, but will not write it.
            raise ModelError("its function has a name that is not UTF-8") from None
        region, outer = callee._region(body)
        undefined = [key for key in outer if key is not STREAM]
        if undefined and not self.builder.refusals:
            raise ModelError(f"tensor {undefined[0]!r}, which its function reads, is never defined")
        return region

    def _standard_call(self, node: NodeProto, label: str) -> Layer:
        """The layer for an operator that the standard defines by a function."""
        from foveal.formats.onnx.standard_functions import schema_with_body, standard_function

        opset = self.reader.opset
        schema = schema_with_body(node, opset)
        self.reader.check_against_schema(node)

        def body(types: Sequence[TensorType | None] = ()) -> Region:
            importer = replace(self, builder=NetworkBuilder())
            function = standard_function(schema, node, opset, types)
            region = importer._function_region(function, node)
            if missing := ", ".join(importer.builder.refusals):
                raise UnsupportedError(f"a definition that needs {missing}")
            return region

        if not schema.has_context_dependent_function:
            return _call(node, label, body())

        @functools.lru_cache(_BODIES_KEPT)
        def body_for(*types: TensorType) -> Region:
            present = iter(types)
            try:
                return body([next(present) if name else None for name in node.input])
            except ModelError as error:
                raise InputError(str(error)) from None

        return _call(node, label, body_for)


def _open_type(value: Value) -> TensorType:
    """A value's type with `None` for each symbolic extent, so that one body serves all sizes."""
    shape: Any = map_dims(lambda _: None, value.shape)
    return value.type._replace(shape=shape)


def _call(node: NodeProto, label: str, body: Region | Callable[..., Region]) -> Layer:
    """A layer that calls a function. `body` is its region, or makes that for the input types."""

    def build(*values: Value) -> list[Value]:
        region = body if isinstance(body, Region) else body(*map(_open_type, values))
        return Subgraph(region, dict(zip(region.inputs, values, strict=True))).call()

    draws = isinstance(body, Region) and STREAM in body.inputs
    inputs = (*filter(None, node.input), *[STREAM] * draws)
    return Layer(label, inputs, tuple(filter(None, node.output)), build, takes_sequences=True)
