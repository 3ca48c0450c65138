"""Turns NCHW graphs into NHWC ones.

An importer wraps each NCHW convolution or pooling in a pair of transposes. This pass moves every
transpose towards the outputs, through whatever does not care about the order of axes, until it
meets its inverse and both vanish.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from foveal.graph.build import apply
from foveal.graph.graph import Graph, Node, Value
from foveal.graph.passes.reshapes import matching_runs
from foveal.ir.traverse import hinted
from foveal.ops.arguments import axes_of
from foveal.ops.definition import AnyOperator
from foveal.ops.nn import conversion, movement, norms, reduction, resizing, softmaxes

Order: TypeAlias = tuple[int, ...]
Restated: TypeAlias = tuple[dict[str, Any], Order]
"""A node's attributes for the untransposed input, and the transpose that its result then needs."""


def sink_transposes(graph: Graph) -> Graph:
    """Moves each transpose past the nodes that read it, and merges those that meet."""

    def rule(node: Node, original: Node) -> Value | Sequence[Value] | None:
        is_left = node.is_constant or _extends_an_input(original, graph)
        return None if is_left else _sink_through(node)

    graph = graph.rewritten(rule)
    return _transpose_before_enlarging(graph) if resizing.resample in graph.operators else graph


def _transpose_before_enlarging(graph: Graph) -> Graph:
    """Moves a transpose that found no inverse ahead of a resize that makes its tensor larger."""

    def rule(node: Node, original: Node) -> Value | None:
        if node.operator is not movement.transpose or not graph.has_one_use(original.inputs[0]):
            return None
        (large,), (_, order) = node.inputs, _transposed(node.output) or (None, ())
        if not (resize := large.producer) or resize.operator is not resizing.resample:
            return None
        (small,), samplings = resize.inputs, resize.arguments["samplings"]
        # Integers are interpolated axis by axis, in an order that their bits depend on.
        if not small.dtype.is_float or hinted(large.type.size) <= hinted(small.type.size):
            return None
        moved = [samplings[axis] for axis in order]
        return resize.changed(x=_transpose(small, order), samplings=moved).output

    return graph.rewritten(rule)


def _extends_an_input(node: Node, graph: Graph) -> bool:
    """Whether a node appends to an input and is returned, as with a cache of keys.

    In another order of axes, the cache would be transposed there and back.
    """
    if node.operator is not movement.concatenate or node.output not in graph.returned:
        return False
    return any(not (value.producer or value.is_constant) for value in node.inputs)


def _transposed(value: Value) -> tuple[Value, Order] | None:
    """The source and order, if `value` is a transpose."""
    node = value.producer
    if node is None or node.operator is not movement.transpose:
        return None
    (source,), axes = node.inputs, node.arguments["axes"]
    if isinstance(axes, tuple):  # Its definition has checked them.
        return source, tuple([axis % len(axes) for axis in axes])
    return source, axes_of(node.placeholder_of(source), axes)[:: -1 if axes is None else 1]


def _transpose(value: Value, order: Sequence[int]) -> Value:
    """`value` transposed, in one node at most even if it is a transpose itself."""
    if earlier := _transposed(value):
        value, order = earlier[0], [earlier[1][axis] for axis in order]
    return value if list(order) == sorted(order) else apply(movement.transpose, value, tuple(order))


def _inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def _sink_through(node: Node) -> Value | Sequence[Value] | None:
    """The node's results with the transpose of its inputs moved after it, if that can be done."""
    if node.operator is conversion.range_parameters:  # The order of its elements is nothing to it.
        transposed = _transposed(node.inputs[0])
        return transposed and node.changed(x=transposed[0]).outputs
    if len(node.outputs) != 1:
        return None
    if own := _transposed(node.output):
        is_simplest = not _transposed(own[0]) and list(own[1]) != sorted(own[1])
        return None if is_simplest and own[1] == node.arguments["axes"] else _transpose(*own)
    if node.operator is movement.reshape:
        return _sink_through_reshape(node)
    restate = _RESTATE.get(node.operator)
    if restate is None and not node.operator.is_pointwise:
        return None
    rank = max(value.rank for value in node.inputs)
    data = [value for value in node.inputs if restate is None or value.rank == rank]
    found = (_transposed(v) for v in data if v.rank == rank and not v.is_constant)
    order = next((each[1] for each in found if each), None)
    if order is None or any(_is_per_channel(value) for value in (*data, node.output)):
        return None

    def untransposed(value: Value) -> Value:
        if value not in data or not value.rank:
            return value
        if value.rank < rank:
            value = apply(movement.reshape, value, (1,) * (rank - value.rank) + value.shape)
        return _transpose(value, _inverse(order))

    if node.operator is norms.group_norm and order[0]:  # Its first axis is the batch.
        return None
    attributes, result_order = restate(node, order) if restate else ({}, order)
    moved = Node(node.operator, {**node.map_inputs(untransposed), **attributes})
    return _transpose(moved.output, result_order)


def _sink_through_reshape(node: Node) -> Value | None:
    """A reshape of a transpose as a transpose of a reshape, if the axes that merge are adjacent.

    A channel shuffle splits an axis and merges it again, and so leaves only a transpose within the
    channels.
    """
    (x,), shape = node.inputs, node.output.shape
    if not (transposed := _transposed(x)):
        return None
    source, order = transposed
    runs = [([order[a] for a in before], after) for before, after in matching_runs(x.shape, shape)]
    if any(max(axes) - min(axes) >= len(axes) for axes, _ in runs):
        return None
    runs.sort(key=lambda run: run[0])
    stored = tuple(axis for _, after in runs for axis in after)
    if list(stored) == sorted(stored):
        return None
    gathered = _transpose(source, [axis for axes, _ in runs for axis in axes])
    reshaped = apply(movement.reshape, gathered, [shape[axis] for axis in stored])
    return _transpose(reshaped, _inverse(stored))


def _is_per_channel(value: Value) -> bool:
    return value.quantization is not None and value.quantization.axis is not None


def _restate_axis(node: Node, order: Order) -> Restated:
    return {"axis": order[node.arguments["axis"]]}, order


def _restate_per_axis(name: str) -> Callable[[Node, Order], Restated]:
    """The restatement of an operator whose attribute `name` has an entry for each axis."""
    return lambda node, order: ({name: [node.arguments[name][i] for i in _inverse(order)]}, order)


def _restate_reduction(node: Node, order: Order) -> Restated:
    (x,) = node.placeholders.values()
    axes = [order[axis] for axis in axes_of(x, node.arguments["axes"])]
    kept = [axis for axis in order if node.arguments["keepdims"] or axis not in axes]
    return {"axes": axes}, tuple(sorted(kept).index(axis) for axis in kept)


_RESTATE: dict[AnyOperator, Callable[[Node, Order], Restated]] = {
    movement.concatenate: _restate_axis,
    movement.pad: _restate_per_axis("widths"),
    movement.strided_slice: _restate_per_axis("spans"),
    norms.batch_norm: _restate_axis,
    norms.group_norm: _restate_axis,
    softmaxes.log_softmax: _restate_axis,
    softmaxes.softmax: _restate_axis,
    reduction.max: _restate_reduction,
    reduction.mean: _restate_reduction,
    reduction.min: _restate_reduction,
    reduction.sum: _restate_reduction,
}
"""The operators that a transpose can pass once their attributes are restated."""
