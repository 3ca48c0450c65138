"""The elements of small tensors that a model computes from its shapes, as symbolic sizes.

Each element is first the expression that the operators' own definitions give it. That is then read
as arithmetic on `Dim`s. Whatever cannot be read so fixes the dimensions that it depends on.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal.core.dtypes import BOOL, INDEX, INT64, Array, DType
from foveal.graph.build import apply
from foveal.graph.graph import Node, Value, constant, nodes_between
from foveal.ir.arithmetic import const, op
from foveal.ir.evaluate import evaluate
from foveal.ir.expr import Cast, Const, Expr, Linear, Load, Op, Reduce
from foveal.ir.index import as_size
from foveal.ir.shapes import Unknown, is_symbolic, larger, map_dims, simplified, smaller
from foveal.ir.tensor import Stage, Tensor, offset_of, position_of, stage
from foveal.ir.traverse import postorder, rebuild, substitute
from foveal.ops.nn.sizes import from_sizes

MOST_ELEMENTS = 64

_EXACT_IN_FLOAT32 = 2**24


class _NotSymbolicError(Exception):
    """An element takes more than arithmetic on a few others."""


def tensor_of(sizes: Sequence[int], shape: Sequence[int], dtype: DType = INT64) -> Value:
    """A tensor of these integers, which is a constant unless some are symbolic."""
    sizes = list(map(simplified, sizes))
    if is_symbolic(sizes):
        return apply(from_sizes, sizes, shape, dtype)
    return constant(np.array(sizes, dtype.numpy).reshape(shape))


def _is_small(value: Value) -> bool:
    return not value.is_symbolic and value.type.size <= MOST_ELEMENTS


def _elements(value: Value) -> list[Expr] | None:
    """In row-major order. `None` unless it is small, and is made from sizes and constants alone."""
    if value.is_constant or not (value.is_static and _is_small(value)):
        return None
    if value.elements is None:
        for node in nodes_between([value], _Worked()):
            for output, result in zip(node.outputs, node.results, strict=True):
                output.elements = _worked_out(node, output, result)
    return value.elements or None


class _Worked:
    def __contains__(self, value: Any) -> bool:
        return value.elements is not None


def _worked_out(node: Node, output: Value, result: Tensor) -> list[Expr]:
    """Empty if they cannot be."""
    sources = {tensor: value for value, tensor in node.placeholders.items()}
    if not _is_small(output):
        return []
    try:
        return [_element(result, at, sources) for at in np.ndindex(output.shape)]
    except _NotSymbolicError:
        return []
    finally:
        node.unchecked_indices()


def _element(tensor: Tensor, position: Sequence[Any], sources: Mapping[Tensor, Value]) -> Expr:
    if not isinstance(tensor, Stage):
        raise _NotSymbolicError
    return _evaluated(
        substitute(tensor.body, dict(zip(tensor.axes, position, strict=True))), sources
    )


def _evaluated(root: Expr, sources: Mapping[Tensor, Value]) -> Expr:
    done: dict[Expr, Expr] = {}
    for node in postorder([root], lambda each: () if isinstance(each, Reduce) else each.args):
        if isinstance(node, Reduce):
            done[node] = _reduced(node, sources)
            continue
        own = rebuild(node, tuple(done[arg] for arg in node.args))
        done[node] = _loaded(own, sources) if isinstance(own, Load) else own
    if not all(isinstance(each, Unknown) for each in done[root].free):
        raise _NotSymbolicError
    return done[root]


def _reduced(node: Reduce, sources: Mapping[Tensor, Value]) -> Expr:
    extents: list[Any] = [axis.extent for axis in node.axes]
    if any(isinstance(each, Expr) for each in extents) or math.prod(extents) > MOST_ELEMENTS:
        raise _NotSymbolicError
    points: Any = (dict(zip(node.axes, at, strict=True)) for at in np.ndindex(*extents))
    terms = [node.initial, *(substitute(node.term, point) for point in points)]
    return functools.reduce(
        functools.partial(op, node.kind), (_evaluated(t, sources) for t in terms)
    )


def _loaded(access: Load, sources: Mapping[Tensor, Value]) -> Expr:
    if not (value := sources.get(access.tensor)):
        return _element(access.tensor, position_of(access), sources)
    if isinstance(place := offset_of(access), Const):
        if value.is_constant:
            return const(value.data.flat[int(place.value)], value.dtype)
        if value.elements:
            return value.elements[int(place.value)]
    raise _NotSymbolicError


def folded(value: Value) -> Value:
    """A constant, if `value` is computed from shapes but depends on no symbolic dimension."""
    elements = _elements(value)
    if not elements or not all(isinstance(each, Const) for each in elements):
        return value
    numbers = [each.value for each in elements if isinstance(each, Const)]
    return constant(np.array(numbers, value.dtype.numpy).reshape(value.shape), value.quantization)


def sizes_in(value: Value) -> list[int] | None:
    """The elements of a tensor of integers, if they are arithmetic on sizes."""
    return list(map(_as_number, elements)) if (elements := _elements(value)) else None


def fixed_contents(value: Value) -> Array:
    """The contents of a tensor that is computed from shapes, whose dimensions this fixes."""
    if elements := _elements(value):
        return np.array(list(map(_fixed, elements)), value.dtype.numpy).reshape(value.shape)
    copies: dict[Value, Value] = {}
    for node in nodes_between([value], ()):
        arguments = node.map_inputs(lambda each: copies.get(each, each))
        fixed = Node(node.operator, {name: map_dims(int, each) for name, each in arguments.items()})
        copies.update(zip(node.outputs, fixed.outputs, strict=True))
    return copies[value].data


def _fixed(element: Expr) -> Any:
    unknowns = sorted(element.free, key=lambda each: each.serial)
    number = substitute(element, {each: int(as_size(each)) for each in unknowns})  # type: ignore[arg-type]
    if isinstance(number, Const):
        return number.value
    return evaluate(stage((), lambda: number)).item()


class _Ratio(NamedTuple):
    """A float, as an exact fraction."""

    numerator: int
    denominator: int = 1


def _ratio_of(number: float) -> _Ratio:
    if not math.isfinite(number):
        raise _NotSymbolicError
    return _Ratio(*number.as_integer_ratio())


def _exact(ratio: _Ratio) -> _Ratio:
    """Such a fraction is a float32, so that no step has rounded it."""
    is_dyadic = ratio.denominator.bit_count() == 1
    if not (is_dyadic and -_EXACT_IN_FLOAT32 <= ratio.numerator <= _EXACT_IN_FLOAT32):
        raise _NotSymbolicError
    return ratio


def _of_floats(name: str, *args: _Ratio) -> _Ratio:
    """A quotient may have been rounded, but not across an integer. It can only be rounded off."""
    if name == "floor":
        return _Ratio(args[0].numerator // args[0].denominator)
    if name == "neg":
        return _Ratio(-args[0].numerator, args[0].denominator)
    if len(args) != 2:
        raise _NotSymbolicError
    (a, b), (c, d) = map(_exact, args)
    if name in ("add", "sub"):
        return _exact(_Ratio(a * d + c * b * (1 if name == "add" else -1), b * d))
    if name == "mul":
        return _exact(_Ratio(a * c, b * d))
    if name == "div" and not is_symbolic([c]) and c > 0:
        return _Ratio(_exact(_Ratio(a * d)).numerator, b * c)
    raise _NotSymbolicError


def _towards_zero(dividend: int, divisor: int) -> int:
    if divisor <= 0:
        raise _NotSymbolicError
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)


_OF_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _towards_zero,
    "rem": lambda a, b: a % b if a >= 0 and b > 0 else a - _towards_zero(a, b) * b,
    "min": smaller,
    "max": larger,
    "abs": abs,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
}


def _as_number(root: Expr) -> Any:
    """An integer, a `Dim` or a `_Ratio`."""

    @functools.cache
    def number(node: Expr) -> Any:
        try:
            return _fitting(computed(node), node.dtype)
        except _NotSymbolicError:
            fixed = _fixed(node)
            return _ratio_of(fixed) if node.dtype.is_float else int(fixed)

    def computed(node: Expr) -> Any:
        if isinstance(node, Unknown):
            return as_size(node)
        if isinstance(node, Linear):
            return node.offset + sum(map(operator.mul, map(number, node.args), node.weights))
        if isinstance(node, Cast):
            return _converted(number(node.args[0]), node.dtype)
        if not isinstance(node, Op):
            raise _NotSymbolicError
        if node.name == "select":
            return number(node.args[1 if number(node.args[0]) else 2])
        if node.name == "and" and node.dtype is BOOL:
            # A floor division asks for signs last. They mostly settle it, and seldom change.
            return all(map(number, reversed(node.args)))
        args = list(map(number, node.args))
        if node.args[0].dtype.is_float:
            return _of_floats(node.name, *args)
        if node.name in _OF_INTEGERS:
            return _OF_INTEGERS[node.name](*args)
        if is_symbolic(args):
            raise _NotSymbolicError
        return rebuild(node, tuple(map(const, args, (arg.dtype for arg in node.args)))).bounds[0]

    return number(root)


def _converted(number: Any, dtype: DType) -> Any:
    if isinstance(number, _Ratio):
        return _exact(number) if dtype.is_float else _towards_zero(*number)
    return _exact(_Ratio(number)) if dtype.is_float else number


def _fitting(number: Any, dtype: DType) -> Any:
    """Integers wrap, and halves round, where sizes would not."""
    low, high = dtype.limits
    if dtype.is_float and dtype.bits >= 32:
        return number
    if dtype is INDEX or (not dtype.is_float and int(low) <= number <= int(high)):
        return number + 0
    raise _NotSymbolicError
