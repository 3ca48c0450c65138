"""Definitions that are polymorphic in the sizes of their images.

Such a definition is traced in a `ShapeSpace` of its own, with a symbol for each height, width and
size argument. Its stages therefore hold for every size, whatever the graph around it has fixed. To
apply it to a node is to put the node's sizes into its guards and into the shapes of its results.
"""

from __future__ import annotations

from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from foveal.core.forks import cached_without_lock
from foveal.core.shape_functions import OPERATIONS
from foveal.core.symbols import LARGEST_EXTENT, Symbol
from foveal.core.types import TensorType
from foveal.graph.definition.arguments import spelling, with_inputs
from foveal.graph.definition.body import Body
from foveal.graph.definition.stages import Stages
from foveal.ir.arithmetic import floor_divide, maximum, minimum, modulo
from foveal.ir.expr import Expr, Extent
from foveal.ir.index import as_index, as_size
from foveal.ir.operations import Bounds
from foveal.ir.shapes import (
    Dim,
    ShapeSpace,
    Unknown,
    certainly_equal,
    example_of,
    larger,
    map_dims,
    simplified,
    smaller,
)
from foveal.ir.shapes.unknown import unknowns_of
from foveal.ir.tensor import Tensor
from foveal.ir.traverse import substitute
from foveal.ops.definition import AnyOperator
from foveal.ops.indexing import broadcast_shape
from foveal.ops.nn import movement
from foveal.ops.roles import Role
from foveal.ops.spans import Span

MOST_POLYMORPHIC_DEFINITIONS = 512

LARGEST_COMPILED_SHIFT = 8
"""A slice that starts this near the corner is a tap of a stencil, not a region of interest."""

_ON_SIZES = {**OPERATIONS, "min": smaller, "max": larger}
_ON_INDICES = {"floordiv": floor_divide, "mod": modulo, "min": minimum, "max": maximum}


class _SizeParameter(NamedTuple):
    """A reference to one of a definition's size parameters, in a shape or in an argument."""

    place: int


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Placeholder(Tensor):
    """An input whose elements are known to lie in `span`."""

    span: Bounds

    @property
    def bounds(self) -> Bounds:
        return self.span


class Polymorphic:
    """An operator's results over symbols of its own, and the guards that it has put on those."""

    def __init__(
        self,
        operator: AnyOperator,
        arguments: Mapping[str, Any],
        inputs: Sequence[tuple[TensorType, Bounds]],
        examples: Sequence[int],
    ) -> None:
        space = ShapeSpace()
        sizes = space.add(examples, [Symbol(*each) for each in enumerate(examples)])

        def filled(given: Any) -> Any:
            if type(given) is _SizeParameter:
                return sizes[given.place]
            return tuple(map(filled, given)) if type(given) is tuple else given

        self._placeholders = [
            _Placeholder(filled(given.shape), *given[1:], span=span) for given, span in inputs
        ]
        own = {name: filled(given) for name, given in arguments.items()}
        self.results = operator.define(with_inputs(operator, own, self._placeholders.__getitem__))
        self.body = Body([(operator.name, self.results)], self.results)
        self.guards = [*space.guards]

    @cached_without_lock
    def stages(self) -> Stages:
        return Stages(self._placeholders, self.results)


class Substitution:
    """The formulas of a polymorphic definition, at given values of its size parameters.

    The values are a graph's sizes, which are numbers and `Dim`s, or a kernel's index expressions.
    """

    def __init__(self, parameters: Sequence[Extent]) -> None:
        self._parameters = parameters
        self._known: dict[Expr, Extent] = {}

    def __getitem__(self, size: Extent) -> Any:
        formula = size.written if type(size) is Dim else size
        if not isinstance(formula, Expr):
            return formula
        if formula not in self._known:
            values = {each: as_index(self._value_of(each)) for each in unknowns_of(formula)}
            self._known[formula] = as_size(substitute(formula, values))
        return self._known[formula]

    def _value_of(self, unknown: Unknown) -> Extent:
        if isinstance(unknown.origin, int):
            return self._parameters[unknown.origin]
        name, left, right = unknown.origin
        operands = self[left], self[right]
        has_indices = any(isinstance(each, Expr) for each in operands)
        value: Extent = (_ON_INDICES if has_indices else _ON_SIZES)[name](*operands)
        return value

    def shape_of(self, tensor: Tensor) -> tuple[Any, ...]:
        """The shape of one of the definition's tensors, at these values."""
        return tuple(map(self.__getitem__, tensor.shape))


_traced: dict[Hashable, Polymorphic] = {}
"""The latest polymorphic definitions, by their operators, arguments and inputs."""


class Instance:
    """A polymorphic definition, applied to some arguments. Making one adds guards on their sizes.

    In `arguments`, each input is a place in `types`. `ranges` bound the elements of the inputs.
    """

    def __init__(
        self,
        operator: AnyOperator,
        arguments: Mapping[str, Any],
        types: Sequence[TensorType],
        ranges: Sequence[Bounds],
    ) -> None:
        self._parameters: list[int] = []
        image_axes = _image_axes(operator, arguments, types)
        shapes = [
            tuple(
                [self._as_parameter(n) if axis in axes else int(n) for axis, n in enumerate(shape)]
            )
            for (shape, *_), axes in zip(types, image_axes, strict=True)
        ]
        self.open_axes = [
            [a for a, n in enumerate(each) if type(n) is _SizeParameter] for each in shapes
        ]
        """The axes of each input that may have any extent. Those are the first size parameters."""
        extents = len(self._parameters)
        own = {**arguments, **self._size_arguments(operator, arguments, shapes)}
        own = {name: map_dims(int, given) for name, given in own.items()}
        self.size_arguments = self._parameters[extents:]
        """The values of the other size parameters, which come from attributes."""
        self.sizes = Substitution(self._parameters)
        opened: list[Any] = [t._replace(shape=s) for t, s in zip(types, shapes, strict=True)]
        self.polymorphic = self._definition(operator, own, [*zip(opened, ranges, strict=True)])

    def type_of(self, tensor: Tensor) -> TensorType:
        """The type that one of the definition's tensors has at these sizes."""
        shape = tuple(map(simplified, self.sizes.shape_of(tensor)))
        return TensorType(shape, tensor.dtype, tensor.quantization)

    def results_of(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """A copy of the results that has these sizes alone, as the folding of constants needs."""
        stages = self.polymorphic.stages
        values = [as_index(self.sizes[each]) for each in stages.unknowns]
        return stages.copied(inputs, stages.constants, values)

    def _as_parameter(self, size: Any) -> Any:
        """A new parameter for a size. What is no size is left for the definition to reject."""
        if type(size) not in (int, Dim) or not 0 <= size <= LARGEST_EXTENT:
            return size
        self._parameters.append(size)
        return _SizeParameter(len(self._parameters) - 1)

    def _size_arguments(
        self, operator: AnyOperator, arguments: Mapping[str, Any], shapes: Sequence[Sequence[Any]]
    ) -> dict[str, Any]:
        """The arguments that hold sizes, with a `_SizeParameter` for each."""
        if operator is movement.reshape:
            return {"shape": (*shapes[0][:2], -1)[: len(arguments["shape"])]}
        if operator is movement.strided_slice:
            spans = arguments["spans"]
            return {"spans": (*map(self._span_with_parameters, spans[:2], shapes[0]), *spans[2:])}
        names = (name for name in operator.attributes if operator.roles[name] is Role.EXTENT)
        return {name: self._as_parameter(arguments[name]) for name in names}

    def _span_with_parameters(
        self, given: Sequence[int], extent: _SizeParameter
    ) -> tuple[Any, ...]:
        """A slice with parameters for its start and count. A whole axis uses its `extent`."""
        span = Span(*map(simplified, given))
        is_near_corner = type(span.start) is int and span.start <= LARGEST_COMPILED_SHIFT
        is_whole = span.is_all_of(self._parameters[extent.place])
        start = span.start if is_near_corner and span.step > 0 else self._as_parameter(span.start)
        return start, extent if is_whole else self._as_parameter(span.count), span.step

    def _definition(
        self,
        operator: AnyOperator,
        arguments: Mapping[str, Any],
        inputs: Sequence[tuple[TensorType, Bounds]],
    ) -> Polymorphic:
        """A definition that was traced before, if its guards pass, or else a new one."""
        try:
            key = operator.serial, *arguments, spelling(tuple(arguments.values())), *inputs
        except TypeError:
            key = None
        if (known := _traced.get(key)) and self._passes(known):
            return known
        made = Polymorphic(operator, arguments, inputs, list(map(example_of, self._parameters)))
        self._passes(made)  # It does, and this records the guards in the graph's own space.
        if key:
            _traced[key] = made
            for oldest in list(_traced)[:-MOST_POLYMORPHIC_DEFINITIONS]:
                _traced.pop(oldest, None)
        return made

    def _passes(self, definition: Polymorphic) -> bool:
        """Whether these sizes pass the guards of a definition."""
        return all(OPERATIONS[name](0, self.sizes[formula]) for name, formula in definition.guards)


def _image_axes(
    operator: AnyOperator, arguments: Mapping[str, Any], types: Sequence[TensorType]
) -> list[Container[int]]:
    """For each input, the axes that are rows or columns of an image, or the length of a list."""
    if operator.is_pointwise:
        result = broadcast_shape(*(each.shape for each in types))
        return [
            [
                axis
                for axis, extent in enumerate(shape)
                if (aligned := axis + len(result) - len(shape)) < Role.IMAGE.run_time_axes
                and certainly_equal(extent, result[aligned])
            ]
            for shape, *_ in types
        ]
    counts = [0] * len(types)
    for name in operator.tensor_parameters:
        role = operator.roles[name] if operator.takes_any_size else Role.IMAGE
        places = arguments[name]
        for place in places if isinstance(places, tuple) else () if places is None else (places,):
            counts[place] = max(counts[place], role.run_time_axes)
    return list(map(range, counts))
