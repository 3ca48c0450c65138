"""The elements of small tensors that a model computes from its shapes, as symbolic sizes.

Each element is the expression of unknowns that the operators' own definitions give it. Working that
out records no guard. Only reading it as a size does, which happens when a shape depends on it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from foveal.core.dtypes import FLOAT32, INT64, Array, DType
from foveal.graph.build import apply
from foveal.graph.graph import Node, Value, constant, nodes_between
from foveal.ir.arithmetic import const, op
from foveal.ir.expr import Const, Expr, Load, Reduce
from foveal.ir.shapes import Unknown, is_symbolic, map_dims, simplified
from foveal.ir.shapes.floats import Float32, NotSymbolicError
from foveal.ir.shapes.reading import fixed_value, float_of, size_of
from foveal.ir.tensor import Stage, Tensor, offset_of, position_of
from foveal.ir.traverse import postorder, rebuild, substitute
from foveal.ops.nn.sizes import from_sizes

MOST_ELEMENTS = 64
"""The size of the largest tensor whose elements are worked out one by one."""


class _OpaqueError(Exception):
    """An element depends on data, on a large tensor, or on a loop of symbolic length."""


def tensor_of(sizes: Sequence[int], shape: Sequence[int], dtype: DType = INT64) -> Value:
    """A tensor of these integers, which is a constant unless some are symbolic."""
    sizes = list(map(simplified, sizes))
    if is_symbolic(sizes):
        return apply(from_sizes, sizes, shape, dtype)
    return constant(np.array(sizes, dtype.numpy).reshape(shape))


def _is_small(value: Value) -> bool:
    return not value.is_symbolic and value.type.size <= MOST_ELEMENTS


def _elements(value: Value) -> list[Expr] | None:
    """The elements in row-major order, if the tensor is small and is made from sizes."""
    if value.is_constant or not (value.is_static and _is_small(value)):
        return None
    if value.elements is None:
        for node in nodes_between([value], _WorkedOut()):
            for output, result in zip(node.outputs, node.results, strict=True):
                output.elements = _worked_out(node, output, result)
    return value.elements or None


class _WorkedOut:
    """The set of values whose elements have been looked for."""

    def __contains__(self, value: Any) -> bool:
        return value.elements is not None


def _worked_out(node: Node, output: Value, result: Tensor) -> list[Expr]:
    """The elements of one of a node's outputs, or none if any is opaque."""
    sources = {tensor: value for value, tensor in node.placeholders.items()}
    if not _is_small(output):
        return []
    try:
        return [_element(result, at, sources) for at in np.ndindex(output.shape)]
    except _OpaqueError:
        return []
    finally:
        node.unchecked_indices()


def _element(tensor: Tensor, position: Sequence[Any], sources: Mapping[Tensor, Value]) -> Expr:
    """The expression for one element of a stage. `sources` are the values of its placeholders."""
    if not isinstance(tensor, Stage):
        raise _OpaqueError
    return _evaluated(
        substitute(tensor.body, dict(zip(tensor.axes, position, strict=True))), sources
    )


def _evaluated(root: Expr, sources: Mapping[Tensor, Value]) -> Expr:
    """The expression, with its loads resolved and its reductions unrolled."""
    done: dict[Expr, Expr] = {}
    for node in postorder([root], lambda each: () if isinstance(each, Reduce) else each.args):
        if isinstance(node, Reduce):
            done[node] = _reduced(node, sources)
            continue
        own = rebuild(node, tuple(done[arg] for arg in node.args))
        done[node] = _loaded(own, sources) if isinstance(own, Load) else own
    if not all(isinstance(each, Unknown) for each in done[root].free):
        raise _OpaqueError
    return done[root]


def _reduced(node: Reduce, sources: Mapping[Tensor, Value]) -> Expr:
    """A short reduction, unrolled."""
    extents: list[Any] = [axis.extent for axis in node.axes]
    if any(isinstance(each, Expr) for each in extents) or math.prod(extents) > MOST_ELEMENTS:
        raise _OpaqueError
    points: Any = (dict(zip(node.axes, at, strict=True)) for at in np.ndindex(*extents))
    terms = [node.initial, *(substitute(node.term, point) for point in points)]
    return functools.reduce(
        functools.partial(op, node.kind), (_evaluated(t, sources) for t in terms)
    )


def _loaded(access: Load, sources: Mapping[Tensor, Value]) -> Expr:
    """The element that a load reads, from a stage, a constant or an input that was worked out."""
    if not (value := sources.get(access.tensor)):
        return _element(access.tensor, position_of(access), sources)
    if isinstance(place := offset_of(access), Const):
        if value.is_constant:
            return const(value.data.flat[int(place.value)], value.dtype)
        if value.elements:
            return value.elements[int(place.value)]
    raise _OpaqueError


def folded(value: Value) -> Value:
    """The value, as a constant if it is computed from shapes but depends on no symbolic one."""
    elements = _elements(value)
    if not elements or not all(isinstance(each, Const) for each in elements):
        return value
    numbers = [each.value for each in elements if isinstance(each, Const)]
    return constant(np.array(numbers, value.dtype.numpy).reshape(value.shape), value.quantization)


def sizes_in(value: Value) -> list[int] | None:
    """The elements of a tensor of integers, if they are arithmetic on sizes."""
    return list(map(size_of, elements)) if (elements := _elements(value)) else None


def floats_in(value: Value) -> list[Float32] | None:
    """The elements of a float32 tensor, if they are finite and are arithmetic on sizes."""
    with suppress(NotSymbolicError):
        if value.dtype is FLOAT32 and (elements := _elements(value)):
            return list(map(float_of, elements))
    return None


def fixed_contents(value: Value) -> Array:
    """The contents of a tensor that is computed from shapes, whose dimensions this fixes."""
    if elements := _elements(value):
        return np.array(list(map(fixed_value, elements)), value.dtype.numpy).reshape(value.shape)
    copies: dict[Value, Value] = {}
    for node in nodes_between([value], ()):
        arguments = node.map_inputs(lambda each: copies.get(each, each))
        fixed = Node(node.operator, {name: map_dims(int, each) for name, each in arguments.items()})
        copies.update(zip(node.outputs, fixed.outputs, strict=True))
    return copies[value].data
