"""What a group's body is made from: its nodes' stages, how they connect, and its variables.

The variables of a network's layer are the graph's own symbols. A chain has one for each height,
width and pitch that reaches it from outside, so that its kernels serve images of every size.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from foveal.core.dtypes import as_dtype
from foveal.core.symbols import LARGEST_EXTENT
from foveal.graph.definition.polymorphism import Substitution
from foveal.graph.definition.stages import Stages
from foveal.graph.fusion.weights import kind_of
from foveal.graph.graph import Node, Value
from foveal.graph.shapes.sentinels import may_be_zero
from foveal.ir.expr import Dimension, Expr, Extent, Op, Var
from foveal.ir.index import as_extent, as_index, split
from foveal.ir.operations import Bounds
from foveal.ir.shapes import ShapeSpace, Unknown, smaller
from foveal.ir.tensor import Concatenation, ConstTensor, const_tensor

LARGEST_COMPILED_CONSTANT = 16
"""In arithmetic on images, a constant of up to this many elements is compiled in."""

Members: TypeAlias = tuple[Sequence[Node], Sequence[Value]]
"""The nodes of one group, and those of their results that are stored."""


class KernelArgument(NamedTuple):
    """A kernel's run-time extent: a symbol less `shift`, so that no offset from it is negative."""

    bounds: tuple[int, int]
    hint: int | None
    shift: int
    formula: Extent
    """The argument, in terms of a call's dimensions."""


@dataclass(frozen=True, eq=False)
class GroupInput:
    """A tensor that a group reads from outside."""

    value: Value
    shape: tuple[Extent, ...]
    contents: ConstTensor | None = None
    """Its elements, if it is a constant that the body holds."""
    pitch: Expr | None = None
    """The number of elements from one row of an image to the next."""


class Application(NamedTuple):
    """One node's stages, and what takes the place of their placeholders and unknowns."""

    node: Node
    stages: Stages
    inputs: Sequence[GroupInput | Value]
    sizes: Sequence[Extent]


@dataclass(eq=False)
class Composition:
    """A group's stages, connected to each other and to its sources.

    Its extents are formulas of its `variables`.
    """

    variables: Mapping[Var, KernelArgument]
    sources: Sequence[GroupInput]
    calls: Sequence[Application]
    outputs: Sequence[Value]
    is_chain: bool

    def __post_init__(self) -> None:
        self.constants = [source.contents for source in self.sources if source.contents]
        self.constants += [each for call in self.calls for each in call.stages.constants]

    def key(self) -> Hashable:
        """A key that is equal for groups that one body can serve, whichever trace they are from."""
        made = (value for call in self.calls for value in call.node.outputs)
        places = {each: place for place, each in enumerate([*self.sources, *made])}
        numbers: dict[Expr, int] = {each: number for number, each in enumerate(self.variables)}

        def spelled(size: Extent | None) -> Hashable:
            if not isinstance(size, Expr):
                return size
            if isinstance(size, Op):
                return size.name, *map(spelled, size.args)
            if isinstance(size, Var):
                return Var, numbers[size]
            terms, offset = split(size)
            return offset, *((weight, spelled(term)) for term, weight in terms.items())

        return (
            self.is_chain,
            *[(each.bounds, each.hint, each.shift) for each in self.variables.values()],
            *[
                (s.value.dtype, bool(s.contents), *map(spelled, (s.pitch, *s.shape)))
                for s in self.sources
            ],
            *[
                (node.operator, stages.structure, *map(places.get, inputs), *map(spelled, sizes))
                for node, stages, inputs, sizes in self.calls
            ],
            *map(places.get, self.outputs),
            *map(kind_of, self.constants),
        )


def compose_layers(groups: Sequence[Members], space: ShapeSpace) -> list[Composition]:
    """A composition for each group of a network. All add their guards before any is composed."""
    layers = [_LayerComposer(*group, space) for group in groups]
    return [layer.composition() for layer in layers]


class _LayerComposer:
    """Composes a group of a network's nodes.

    Kernels take their extents to be positive, and are skipped if their results are empty. The
    constructor guards whatever other extents that leaves in doubt.
    """

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Value], space: ShapeSpace) -> None:
        self.nodes, self.outputs, self._space = nodes, outputs, space
        self._positive = self._extents_of_every_output()
        if len(nodes) > 1 or not isinstance(nodes[0].results[0], Concatenation):
            extents = [extent for node in nodes for extent in node.stages.extents]
            self._positive += self._counts_that_vanish_with_the_outputs(extents)
            space.require_positive(extents, given=self._positive)

    def _counts_that_vanish_with_the_outputs(self, extents: Sequence[Expr]) -> list[Expr]:
        """The counts from data that are zero only if the outputs are empty, which this guards.

        One is the number of rows that a gather reads from.
        """
        dim = self._space.dim
        counts = {each for each in extents if may_be_zero(dim(each))} - {*self._positive}
        has_work = smaller(math.prod(map(dim, self._positive)), 1) if counts else 0
        return [n for n in sorted(counts, key=lambda each: each.serial) if dim(n) >= has_work]

    def _extents_of_every_output(self) -> list[Expr]:
        first, *others = (list(map(as_index, value.shape)) for value in self.outputs)
        return [extent for extent in first if all(extent in shape for shape in others)]

    def composition(self) -> Composition:
        def formula(size: Extent) -> Extent:
            return size if type(size) is int else as_extent(self._space.normalised(as_index(size)))

        made = {value for node in self.nodes for value in node.outputs}
        read = dict.fromkeys(value for node in self.nodes for value in node.inputs)
        sources = {
            v: GroupInput(
                v, tuple(map(formula, v.shape)), _as_const_tensor(v) if v.is_constant else None
            )
            for v in read
            if v not in made
        }
        calls = [
            Application(
                node,
                node.stages,
                [sources.get(value, value) for value in node.inputs],
                list(map(formula, node.stages.unknowns)),
            )
            for node in self.nodes
        ]
        return Composition(self._variables(), [*sources.values()], calls, self.outputs, False)

    def _variables(self) -> dict[Var, KernelArgument]:
        """A kernel argument for each unknown that guards have not fixed, oldest first."""
        space = self._space
        extents = [space.normalised(e) for node in self.nodes for e in node.stages.extents]
        used = {
            v for node in self.nodes for u in node.stages.unknowns for v in space.normalised(u).free
        }
        ranges = space.ranges_given(self._positive) if used else {}
        variables: dict[Var, KernelArgument] = {}
        for unknown in sorted(used, key=lambda each: each.serial):
            assert isinstance(unknown, Unknown)
            low, high = ranges[unknown]
            offsets = (offset for terms, offset in map(split, extents) if terms == {unknown: 1})
            shift = min(-min(0, *offsets, 0), max(low, 0))
            hint = min(max(unknown.hint, low, 1), high)
            variables[unknown] = KernelArgument(
                (low - shift, high - shift), hint - shift, shift, unknown - shift
            )
        return variables


def _as_const_tensor(value: Value) -> ConstTensor:
    """A constant value as a tensor. Unlike `const_tensor`, it copies nothing."""
    return ConstTensor(value.shape, as_dtype(value.data.dtype), value.quantization, data=value.data)


def compose_chain(nodes: Sequence[Node], outputs: Sequence[Value]) -> Composition:
    """The composition of a chain of image operators, from their polymorphic definitions."""
    chain = _ChainComposer()
    calls = list(map(chain.call, nodes))
    return Composition(chain.variables, [*chain.sources.values()], calls, outputs, True)


class _ChainComposer:
    """Follows the extents and the ranges of images from a chain's sources to its results."""

    def __init__(self) -> None:
        self.variables: dict[Var, KernelArgument] = {}
        self.sources: dict[Hashable, GroupInput] = {}
        self._shapes: dict[GroupInput | Value, tuple[Extent, ...]] = {}
        self._ranges: dict[Value, Bounds] = {}

    def call(self, node: Node) -> Application:
        """Adds the chain's next node."""
        constants = [_compiled_in(value, node) for value in node.inputs]
        ranges = [
            each.bounds if each else self._ranges.get(value, value.dtype.limits)
            for value, each in zip(node.inputs, constants, strict=True)
        ]
        instance = node.definition.instance(ranges)
        inputs = list(map(self._input, node.inputs, instance.open_axes, constants))
        opened = zip(inputs, instance.open_axes, strict=True)
        extents = [self._shapes[each][axis] for each, axes in opened for axis in axes]
        sizes = Substitution(
            [*extents, *(self._variable("size", n, least=0) for n in instance.size_arguments)]
        )
        for value, result in zip(node.outputs, instance.polymorphic.results, strict=True):
            self._shapes[value], self._ranges[value] = sizes.shape_of(result), result.bounds
        stages = instance.polymorphic.stages
        return Application(node, stages, inputs, [sizes[each] for each in stages.unknowns])

    def _input(
        self, value: Value, axes: Sequence[int], contents: ConstTensor | None
    ) -> GroupInput | Value:
        """An earlier node's result, or else a source with a variable for each of `axes`.

        One value is two sources if its readers leave different extents of it open.
        """
        if value in self._shapes:
            return value
        axes = () if contents else tuple([axis for axis in axes if value.shape[axis]])
        if (key := (value, axes, bool(contents))) not in self.sources:
            shape = tuple(
                self._variable("extent", n) if axis in axes else int(n)
                for axis, n in enumerate(value.shape)
            )
            pitch = self._variable("pitch", math.prod(value.shape[1:])) if axes == (0, 1) else None
            self.sources[key] = source = GroupInput(value, shape, contents, pitch)
            self._shapes[source] = shape
        return self.sources[key]

    def _variable(self, name: str, size: int, least: int = 1) -> Var:
        own = Dimension(bounds := (least, LARGEST_EXTENT), None, name)
        self.variables[own] = KernelArgument(bounds, None, 0, as_extent(as_index(size)))
        return own


def _compiled_in(value: Value, reader: Node) -> ConstTensor | None:
    """A small constant operand as a tensor. It is copied, as a chain's body outlives the graph."""
    is_operand = reader.operator.is_pointwise and value.is_constant and value.rank < 2
    if is_operand and value.type.size <= LARGEST_COMPILED_CONSTANT:
        return const_tensor(value.data.copy(), value.quantization)
    return None
