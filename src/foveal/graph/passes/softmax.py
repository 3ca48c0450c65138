"""Finds a log-softmax that is spelled out, in which the logarithm of nearly 1 loses its digits."""

from __future__ import annotations

from foveal.graph.build import apply
from foveal.graph.graph import Graph, Node, Value
from foveal.ops.arguments import axes_of
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import activation, elementwise, reduction, softmaxes


def join_log_softmax(graph: Graph) -> Graph:
    """Replaces each spelled-out log-softmax by the operator."""
    if activation.log not in graph.operators:
        return graph
    return graph.rewritten(lambda node, _: _as_log_softmax(node))


def _as_log_softmax(node: Node) -> Value | None:
    """The operator for `shifted - log(sum(exp(shifted)))`, where `shifted` is `x - max(x)`."""
    if node.operator is not elementwise.subtract or len(node.inputs) != 2:
        return None
    shifted, logarithm = node.inputs
    total = _maker(_operand(logarithm, activation.log), reduction.sum)
    difference = _maker(shifted, elementwise.subtract)
    if not (total and difference) or _operand(total.inputs[0], activation.exp) is not shifted:
        return None
    x, peak = difference.inputs[0], _maker(difference.inputs[-1], reduction.max)
    if not peak or peak.inputs != (x,) or not (x.dtype.is_float and x.type == node.output.type):
        return None
    axis = _kept_axis(total)
    if axis is None or axis != _kept_axis(peak):
        return None
    return apply(softmaxes.log_softmax, x, axis)


def _maker(value: Value | None, operator: AnyOperator) -> Node | None:
    """The node that computes `value`, if it applies `operator`."""
    node = value.producer if value else None
    return node if node and node.operator is operator else None


def _operand(value: Value, function: AnyOperator) -> Value | None:
    """The `x` for which `value` is `function(x)`, if there is one."""
    node = _maker(value, function)
    return node.inputs[0] if node else None


def _kept_axis(reducing: Node) -> int | None:
    """The axis of a reduction, if it has just one and keeps that in its result."""
    axes = axes_of(reducing.placeholder_of(reducing.inputs[0]), reducing.arguments["axes"])
    return axes[0] if len(axes) == 1 and reducing.arguments["keepdims"] else None
