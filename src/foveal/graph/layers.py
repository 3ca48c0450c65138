"""The bodies of a network's groups, which grow more general as the network meets new shapes."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from foveal.core.dtypes import as_dtype
from foveal.graph.body import LARGEST_EXTENT, Binding, Body
from foveal.graph.forms import Assembly, Contents, Filling, Number
from foveal.graph.graph import Node, Value, constant
from foveal.graph.open_extents import LEAST_OPEN_EXTENT
from foveal.graph.weights import Weights, blank_for, kind_of
from foveal.ir.expr import Const, Dimension, Var
from foveal.ir.tensor import Blank, Table, Tensor

MOST_REMEMBERED_LAYERS = 8192


class LayerForm:
    """The forms of some nodes, and how they are wired together."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Value]) -> None:
        self.nodes, self.outputs = nodes, outputs
        made = {value: None for node in nodes for value in node.outputs}
        read = {value: None for node in nodes for value in node.inputs}
        self.sources = [value for value in read if value not in made]
        places = {value: place for place, value in enumerate([*self.sources, *made])}
        self.numbers: list[Number] = []
        for value in self.sources:
            self.numbers += (
                (*value.shape, Contents(value.data)) if value.is_constant else value.shape
            )
        for node in nodes:
            self.numbers += node.definition.numbers
        self.structure: Hashable = (
            *[
                (v.dtype, v.is_constant, *map(min, v.shape, repeat(LEAST_OPEN_EXTENT)))
                for v in self.sources
            ],
            *[(n.operator, n.form.structure, *map(places.get, n.inputs)) for n in nodes],
            *map(places.get, outputs),
        )


class _Shifted(NamedTuple):
    """A number that is `sign` times the one at `leader`, plus `shift`."""

    leader: int
    sign: int
    shift: int


class _Range(NamedTuple):
    bounds: tuple[int, int]
    usual: int


class Pattern:
    """What all of `samples` have in common. They are the numbers of layers with one structure.

    A number that differs between them is given at run time. Those that move together, such as a
    width and its padded width, share a variable.
    """

    def __init__(self, form: LayerForm, earlier: Sequence[Sequence[Number]] = ()) -> None:
        self.samples = [*earlier, form.numbers]
        columns = list(zip(*self.samples, strict=True))
        self.fixed = {p: c[0] for p, c in enumerate(columns) if c.count(c[0]) == len(c)}
        self.shifted = _move_together(
            {p: c for p, c in enumerate(columns) if p not in self.fixed and isinstance(c[0], int)}
        )
        self.ranges = _ranges(self.shifted, columns)
        self.tables = {p: _as_table(n) for p, n in self.fixed.items() if isinstance(n, Contents)}

    @property
    def apart_from_weights(self) -> Hashable:
        """Equal for patterns of one structure that can share a body."""
        fixed = {**self.fixed, **{place: kind_of(each) for place, each in self.tables.items()}}
        return tuple(tuple(each.items()) for each in (fixed, self.shifted, self.ranges))

    def fits(self, numbers: Sequence[Number]) -> bool:
        return (
            [numbers[place] for place in self.fixed] == list(self.fixed.values())
            and all(
                numbers[place] == sign * _index(numbers[leader]) + shift
                for place, (leader, sign, shift) in self.shifted.items()
            )
            and all(
                low <= _index(numbers[place]) <= high
                for place, ((low, high), _) in self.ranges.items()
            )
        )


class _SharedBody:
    """One body for patterns that are alike apart from their weights, so it is lowered once."""

    def __init__(self, form: LayerForm, patterns: Sequence[Pattern]) -> None:
        self._dimensions = {p: Dimension(*each) for p, each in patterns[0].ranges.items()}
        assembly = Assembly([self._filling(place, patterns) for place in range(len(form.numbers))])
        self._sources = [
            assembly.source(Tensor(*value.type), is_constant=value.is_constant)
            for value in form.sources
        ]
        tensors = dict(zip(form.sources, self._sources, strict=True))
        for node in form.nodes:
            results = node.form.filled([tensors[v] for v in node.inputs], assembly)
            tensors.update(zip(node.outputs, results, strict=True))
        self._left_open = assembly.left_open
        calls = [(node.operator.name, [tensors[v] for v in node.outputs]) for node in form.nodes]
        self._body = Body(calls, [tensors[value] for value in form.outputs], serves_any_size=False)

    def _filling(self, place: int, patterns: Sequence[Pattern]) -> Filling:
        first = patterns[0]
        if place in first.shifted:
            leader, sign, shift = first.shifted[place]
            return self._dimensions[leader] * sign + shift
        if not isinstance(number := first.fixed.get(place), Contents):
            return number
        if all(each.fixed[place] == number for each in patterns):
            return number.data
        return blank_for([each.tables[place] for each in patterns])

    def weights_of(self, pattern: Pattern) -> Weights:
        blanks = self._left_open.items()
        return Weights({t: pattern.tables[place] for t, place in blanks if isinstance(t, Blank)})

    def applied_to(self, form: LayerForm, weights: Weights) -> Binding:
        sources = zip(self._sources, form.sources, strict=True)
        inputs = {tensor: value for tensor, value in sources if not isinstance(tensor, Table)}
        for tensor, place in self._left_open.items():
            inputs[tensor] = inputs.get(tensor) or _as_constant(form.numbers[place])
        extents: dict[Var, int] = {v: _index(form.numbers[p]) for p, v in self._dimensions.items()}
        return Binding(self._body, inputs, extents, weights)


class _Layer(NamedTuple):
    pattern: Pattern
    body: _SharedBody
    weights: Weights


def _index(number: Number) -> int:
    assert isinstance(number, int)
    return number


def _as_table(contents: Contents) -> Table:
    """Unlike `table`, it copies nothing."""
    return Table(contents.data.shape, as_dtype(contents.data.dtype), data=contents.data)


def _as_constant(number: Number) -> Value:
    if isinstance(number, Const):
        return constant(np.array(number.value, number.dtype.numpy))
    assert isinstance(number, Contents)
    return constant(number.data)


def _move_together(columns: dict[int, tuple[int, ...]]) -> dict[int, _Shifted]:
    """The commonest number of each kind leads it. That is an extent, which keeps indices simple."""
    uses = Counter(columns.values())
    leaders: dict[tuple[int, ...], tuple[int, int]] = {}
    shifted = {}
    for place in sorted(
        columns, key=lambda place: (min(columns[place]) < 0, -uses[columns[place]])
    ):
        steps = tuple(number - columns[place][0] for number in columns[place])
        if steps not in leaders:
            leaders[steps], leaders[tuple(map(operator.neg, steps))] = (place, 1), (place, -1)
        leader, sign = leaders[steps]
        shifted[place] = _Shifted(leader, sign, columns[place][0] - sign * columns[leader][0])
    return shifted


def _ranges(shifted: dict[int, _Shifted], columns: Sequence[tuple[int, ...]]) -> dict[int, _Range]:
    """For each leader's variable, one that keeps positive all that have been so."""
    least: dict[int, int] = {}
    for place, (leader, sign, shift) in shifted.items():
        least.setdefault(leader, -LARGEST_EXTENT)
        if sign > 0 and min(columns[place]) >= 0:
            least[leader] = max(least[leader], min(*columns[place], 1) - shift)
    return {
        leader: _Range((min(low, *seen), max(LARGEST_EXTENT, *seen)), usual=max(seen))
        for leader, low in least.items()
        for seen in [columns[leader]]
    }


class Patterns:
    """What a network's layers have looked like, in all the graphs that were traced from it."""

    def __init__(self) -> None:
        self._known: dict[Hashable, _Layer] = {}
        self.history: list[str] = []
        """The fingerprints of the first few of those graphs, which the cache's keys hold."""

    def applied_to(self, forms: Sequence[LayerForm]) -> list[Binding]:
        """A layer is recognised by its place among those of the same structure."""
        alike: dict[Hashable, list[LayerForm]] = {}
        for form in forms:
            alike.setdefault(form.structure, []).append(form)
        keys = {
            form: (structure, place, len(peers))
            for structure, peers in alike.items()
            for place, form in enumerate(peers)
        }
        layers = self._fitted({form: self._known.pop(key, None) for form, key in keys.items()})
        self._known.update((key, layers[form]) for form, key in keys.items())
        for _ in range(len(self._known) - MOST_REMEMBERED_LAYERS):
            self._known.pop(next(iter(self._known)), None)
        return [layers[form].body.applied_to(form, layers[form].weights) for form in forms]

    @staticmethod
    def _fitted(known: Mapping[LayerForm, _Layer | None]) -> dict[LayerForm, _Layer]:
        """Each misfit makes its pattern more general, so that there are soon no more."""
        layers: dict[LayerForm, _Layer] = {}
        twins: dict[Hashable, dict[LayerForm, Pattern]] = {}
        for form, layer in known.items():
            if layer and layer.pattern.fits(form.numbers):
                layers[form] = layer
            else:
                pattern = Pattern(form, layer.pattern.samples if layer else ())
                twins.setdefault((form.structure, pattern.apart_from_weights), {})[form] = pattern
        for patterns in twins.values():
            body = _SharedBody(next(iter(patterns)), list(patterns.values()))
            layers.update((f, _Layer(p, body, body.weights_of(p))) for f, p in patterns.items())
        return layers
