"""Merges arithmetic into the lookup table before it, as in a quantized `x * sigmoid(x)`."""

from __future__ import annotations

from collections.abc import Container, Mapping

from foveal.graph.build import apply
from foveal.graph.graph import Graph, Node, Value
from foveal.ir.arithmetic import const
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Axis, Expr, Load
from foveal.ir.shapes import certainly_same_shape
from foveal.ir.tensor import ConstTensor, Stage, const_tensor, stage_over
from foveal.ir.traverse import inline, postorder, rewrite
from foveal.ops.codes import every_code
from foveal.ops.nn.conversion import look_up


def merge_lookup_tables(graph: Graph) -> Graph:
    """Replaces each function of 8-bit codes and of their lookup by one lookup, bit for bit."""
    if not any(map(_is_lookup, graph.nodes)):
        return graph
    read_once: set[Value] = set()

    def merge(node: Node, original: Node) -> Value | None:
        merged = _as_one_lookup(node, read_once)
        outputs = zip((merged,) if merged else node.outputs, original.outputs, strict=True)
        read_once.update(new for new, old in outputs if graph.has_one_use(old))
        return merged

    return graph.rewritten(merge)


def _holds_byte_codes(value: Value) -> bool:
    return value.dtype.bits == 8 and bool(value.quantization and value.quantization.axis is None)


def _is_lookup(node: Node) -> bool:
    """Whether a node maps 8-bit codes to others through a table."""
    maps_codes = len(node.inputs) == 1 and all(map(_holds_byte_codes, node.inputs + node.outputs))
    if not (maps_codes and node.operator.is_pointwise):
        return False
    return any(isinstance(each, ConstTensor) for each in node.definition.body.tensors)


def _as_one_lookup(node: Node, read_once: Container[Value]) -> Value | None:
    """The node's result as one lookup, if it is computed from one tensor of codes through some."""
    result, *others = node.outputs
    if others or not (node.operator.is_pointwise and _holds_byte_codes(result)):
        return None

    def operands(value: Value) -> list[Value]:
        """The inputs of the lookup or arithmetic that makes `value`, if that can be merged."""
        maker = value.producer
        if maker is not node and value not in read_once:
            return []
        assert maker
        if _is_lookup(maker):
            return [maker.inputs[0]]
        is_arithmetic = maker.operator.is_pointwise and (maker is node or value.dtype.is_float)
        return [v for v in maker.inputs if not _is_scalar(v)] if is_arithmetic else []

    values = list(postorder([result], operands))
    sources = [value for value in values if not operands(value)]
    inner = [v.producer for v in values[:-1] if v.producer and v not in sources]
    if len(sources) != 1 or not any(map(_is_lookup, inner)):
        return None
    (codes,) = sources
    if not (_holds_byte_codes(codes) and certainly_same_shape(codes.shape, result.shape)):
        return None
    elements = {codes: const_tensor(every_code(codes.dtype))[place := Axis(2**codes.dtype.bits)]}
    for value in values:
        if value is not codes:
            elements[value] = _element(value, elements)
    entries = tuple(evaluate(stage_over([place], elements[result])).tolist())
    return apply(look_up, codes, entries, result.dtype, result.quantization)


def _is_scalar(value: Value) -> bool:
    return value.is_constant and value.type.size == 1


def _element(value: Value, elements: Mapping[Value, Expr]) -> Expr:
    """An element of a pointwise result, from an element of each operand that is not a scalar."""
    node = value.producer
    assert node is not None
    definition = node.results[node.outputs.index(value)]
    assert isinstance(definition, Stage)
    operands = {
        placeholder: const(source.data.item(), source.dtype)
        if _is_scalar(source)
        else elements[source]
        for source, placeholder in node.placeholders.items()
    }
    body = inline(definition.body, lambda _: True)
    return rewrite(body, lambda part: operands.get(part.tensor) if isinstance(part, Load) else None)
