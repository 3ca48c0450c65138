"""Builds the bodies of a network's groups. Layers that differ only in their weights share one."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from foveal.core.dtypes import as_dtype
from foveal.graph.body import Binding, Body
from foveal.graph.graph import Node, Value, constant
from foveal.graph.sentinels import may_be_zero
from foveal.graph.weights import Weights, blank_for, have_same_contents, kind_of
from foveal.ir.expr import Dimension, Expr, Extent, Var
from foveal.ir.index import as_extent, as_index, factors_of, split
from foveal.ir.shapes import ShapeSpace, Unknown, smaller
from foveal.ir.tensor import Blank, Joined, Table, Tensor
from foveal.ir.traverse import substitute

MOST_REMEMBERED_LAYERS = 8192


class _Variable(NamedTuple):
    """A kernel's argument: an unknown less `shift`, so that no extent has a negative offset."""

    bounds: tuple[int, int]
    hint: int
    shift: int


class Layer:
    """The nodes of one group, and those of their results that are stored.

    Kernels take their extents to be positive, and are skipped if their results are empty. Making
    a layer guards whatever other extents that leaves in doubt.
    """

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Value], space: ShapeSpace) -> None:
        self.nodes, self.outputs, self._space = nodes, outputs, space
        self._made = {value: None for node in nodes for value in node.outputs}
        read = {value: None for node in nodes for value in node.inputs}
        self.sources = [value for value in read if value not in self._made]
        self.tables = [_as_table(value) for value in self.sources if value.is_constant]
        self.tables += [table for node in nodes for table in node.stages.tables]
        self._positive = self._extents_of_every_output()
        if len(nodes) > 1 or not isinstance(nodes[0].results[0], Joined):
            extents = [extent for node in nodes for extent in node.stages.extents]
            self._positive += self._counts_that_vanish_with_the_outputs(extents)
            space.require_positive(extents, given=self._positive)

    def _counts_that_vanish_with_the_outputs(self, extents: Sequence[Expr]) -> list[Expr]:
        """Guards that these are zero only if the outputs are empty, as in a gather from no rows."""
        dim = self._space.dim
        counts = {each for each in extents if may_be_zero(dim(each))} - {*self._positive}
        has_work = smaller(math.prod(map(dim, self._positive)), 1) if counts else 0
        return [n for n in sorted(counts, key=lambda each: each.serial) if dim(n) >= has_work]

    def _extents_of_every_output(self) -> list[Expr]:
        first, *others = (list(map(as_index, value.shape)) for value in self.outputs)
        return [extent for extent in first if all(extent in shape for shape in others)]

    def variables(self) -> dict[Unknown, _Variable]:
        """For the unknowns that guards have left, oldest first."""
        space = self._space
        extents = [space.normalised(e) for node in self.nodes for e in node.stages.extents]
        used = {
            v for node in self.nodes for u in node.stages.unknowns for v in space.normalised(u).free
        }
        ranges = space.ranges_given(self._positive) if used else {}
        variables = {}
        for unknown in sorted(used, key=lambda each: each.serial):
            assert isinstance(unknown, Unknown)
            low, high = ranges[unknown]
            offsets = (offset for terms, offset in map(split, extents) if terms == {unknown: 1})
            shift = min(-min(0, *offsets, 0), max(low, 0))
            hint = min(max(unknown.usual, low, 1), high)
            variables[unknown] = _Variable((low - shift, high - shift), hint - shift, shift)
        return variables

    def key(self, variables: Mapping[Unknown, _Variable]) -> Hashable:
        """Equal for layers that one body can serve, whichever trace they are from."""
        places = {value: place for place, value in enumerate([*self.sources, *self._made])}
        numbers: dict[Expr, int] = {unknown: number for number, unknown in enumerate(variables)}

        def spelled(size: Extent) -> Hashable:
            if type(size) is int:
                return size
            terms, offset = split(self._space.normalised(as_index(size)))
            return offset, *((w, *map(numbers.get, factors_of(t))) for t, w in terms.items())

        return (
            *variables.values(),
            *[(v.dtype, v.is_constant, *map(spelled, v.shape)) for v in self.sources],
            *[
                (
                    node.operator,
                    node.stages.structure,
                    *map(places.get, node.inputs),
                    *map(spelled, node.stages.unknowns),
                )
                for node in self.nodes
            ],
            *map(places.get, self.outputs),
            *map(kind_of, self.tables),
        )


def _as_table(value: Value) -> Table:
    """Unlike `table`, it copies nothing."""
    return Table(value.shape, as_dtype(value.data.dtype), value.quantization, data=value.data)


def _are_same(table: Table, other: Table) -> bool:
    return have_same_contents(table.data, other.data)


class _SharedBody:
    """One body for layers with one key. It has a blank for each table in which they differ."""

    def __init__(
        self, layers: Sequence[Layer], variables: Mapping[Unknown, _Variable], space: ShapeSpace
    ) -> None:
        first = layers[0]
        self._dimensions = [Dimension(each.bounds, each.hint) for each in variables.values()]
        values = {
            unknown: own + variable.shift
            for (unknown, variable), own in zip(variables.items(), self._dimensions, strict=True)
        }

        def local(size: Extent) -> Expr:
            return substitute(space.normalised(as_index(size)), values)

        self._tables = [
            column[0] if all(_are_same(column[0], each) for each in column) else blank_for(column)
            for column in zip(*(layer.tables for layer in layers), strict=True)
        ]
        tables = iter(self._tables)
        self._sources = [
            next(tables)
            if value.is_constant
            else Tensor(tuple(as_extent(local(n)) for n in value.shape), *value.type[1:])
            for value in first.sources
        ]
        tensors = dict(zip(first.sources, self._sources, strict=True))
        for node in first.nodes:
            stages = node.stages
            results = stages.copied(
                [tensors[value] for value in node.inputs],
                [next(tables) for _ in stages.tables],
                list(map(local, stages.unknowns)),
            )
            tensors.update(zip(node.outputs, results, strict=True))
        calls = [(node.operator.name, [tensors[v] for v in node.outputs]) for node in first.nodes]
        self._body = Body(calls, [tensors[value] for value in first.outputs], serves_any_size=False)

    def weights_of(self, layer: Layer) -> Weights:
        pairs = zip(self._tables, layer.tables, strict=True)
        return Weights({blank: own for blank, own in pairs if isinstance(blank, Blank)})

    def applied_to(
        self, layer: Layer, variables: Mapping[Unknown, _Variable], weights: Weights
    ) -> Binding:
        sources = zip(self._sources, layer.sources, strict=True)
        inputs = {tensor: value for tensor, value in sources if not isinstance(tensor, Table)}
        for blank, own in zip(self._tables, layer.tables, strict=True):
            if isinstance(blank, Blank) and blank not in inputs:
                inputs[blank] = constant(own.data)
        extents: dict[Var, Extent] = {
            own: unknown - variable.shift
            for own, (unknown, variable) in zip(self._dimensions, variables.items(), strict=True)
        }
        return Binding(self._body, inputs, extents, weights)


class _Known(NamedTuple):
    body: _SharedBody
    tables: Sequence[Table]
    weights: Weights


class Bodies:
    """Those of the graphs that were traced from one source, so that none is lowered twice."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Known] = {}

    def applied_to(self, layers: Sequence[Layer], space: ShapeSpace) -> list[Binding]:
        """A layer is recognised by its place among those with the same key, and by its weights."""
        variables = {layer: layer.variables() for layer in layers}
        twins: dict[Hashable, list[Layer]] = {}
        for layer in layers:
            twins.setdefault(layer.key(variables[layer]), []).append(layer)
        found: dict[Layer, _Known] = {}
        for key, peers in twins.items():
            places = {layer: (key, place) for place, layer in enumerate(peers)}
            for layer, place in places.items():
                known = self._known.pop(place, None)
                if known and all(map(_are_same, known.tables, layer.tables)):
                    found[layer] = known
            if new := [layer for layer in peers if layer not in found]:
                body = _SharedBody(new, variables[new[0]], space)
                found.update((n, _Known(body, n.tables, body.weights_of(n))) for n in new)
            self._known.update((place, found[layer]) for layer, place in places.items())
        for _ in range(len(self._known) - MOST_REMEMBERED_LAYERS):
            self._known.pop(next(iter(self._known)), None)
        return [
            found[layer].body.applied_to(layer, variables[layer], found[layer].weights)
            for layer in layers
        ]
