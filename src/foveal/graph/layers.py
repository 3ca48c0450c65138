"""The bodies of a network's groups, which grow more general as the network meets new shapes."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from foveal.graph.body import LARGEST_EXTENT, Binding, Body
from foveal.graph.forms import Assembly, Contents, Filling, Number
from foveal.graph.graph import Node, Value, constant
from foveal.ir.expr import Const, Dimension, Extent, Var
from foveal.ir.tensor import Table, Tensor

MOST_REMEMBERED_LAYERS = 8192


class LayerForm:
    """The forms of some nodes, and how they are wired together."""

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Value]) -> None:
        self.nodes, self.outputs = nodes, outputs
        made = dict.fromkeys(value for node in nodes for value in node.outputs)
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        self.sources = [value for value in read if value not in made]
        places = {value: place for place, value in enumerate([*self.sources, *made])}
        self.numbers: list[Number] = []
        for value in self.sources:
            self.numbers += (
                (*value.shape, Contents(value.data)) if value.is_constant else value.shape
            )
        for node in nodes:
            self.numbers += node.definition.form.numbers
        self.structure: Hashable = (
            *((v.dtype, v.is_constant, *(min(n, 2) for n in v.shape)) for v in self.sources),
            *((n.operator, n.definition.form.structure, *map(places.get, n.inputs)) for n in nodes),
            *map(places.get, outputs),
        )


class _Shifted(NamedTuple):
    """A number that is `sign` times the one at `leader`, plus `shift`."""

    leader: int
    sign: int
    shift: int


class Pattern:
    """One body for all of `samples`, which are the numbers of layers with one structure.

    A number that differs between them is given at run time. Those that move together, such as a
    width and its padded width, share a variable.
    """

    def __init__(self, form: LayerForm, earlier: Sequence[Sequence[Number]] = ()) -> None:
        self.samples = [*earlier, form.numbers]
        columns = list(zip(*self.samples, strict=True))
        varies = [column.count(column[0]) < len(column) for column in columns]
        self._fixed = [place for place, differs in enumerate(varies) if not differs]
        self._fixed_numbers = [columns[place][0] for place in self._fixed]
        self._shifted = _move_together(
            {p: c for p, c in enumerate(columns) if varies[p] and isinstance(c[0], int)}
        )
        self._dimensions = _dimensions(self._shifted, columns)
        fillings = [
            self._at_run_time(place) if differs else _compiled_in(columns[place][0])
            for place, differs in enumerate(varies)
        ]
        self._assemble(form, Assembly(fillings))

    def _at_run_time(self, place: int) -> Extent | None:
        if place not in self._shifted:
            return None
        leader, sign, shift = self._shifted[place]
        return self._dimensions[leader] * sign + shift

    def _assemble(self, form: LayerForm, assembly: Assembly) -> None:
        self._sources = [
            assembly.source(Tensor(*value.type), is_constant=value.is_constant)
            for value in form.sources
        ]
        tensors = dict(zip(form.sources, self._sources, strict=True))
        for node in form.nodes:
            results = node.definition.form.filled([tensors[v] for v in node.inputs], assembly)
            tensors.update(zip(node.outputs, results, strict=True))
        self._left_open = assembly.left_open
        calls = [(node.operator.name, [tensors[v] for v in node.outputs]) for node in form.nodes]
        self._body = Body(calls, [tensors[value] for value in form.outputs], serves_any_size=False)

    def fits(self, numbers: Sequence[Number]) -> bool:
        return (
            [numbers[place] for place in self._fixed] == self._fixed_numbers
            and all(
                numbers[place] == sign * _index(numbers[leader]) + shift
                for place, (leader, sign, shift) in self._shifted.items()
            )
            and all(
                dimension.bounds[0] <= _index(numbers[place]) <= dimension.bounds[1]
                for place, dimension in self._dimensions.items()
            )
        )

    def applied_to(self, form: LayerForm) -> Binding:
        sources = zip(self._sources, form.sources, strict=True)
        inputs = {tensor: value for tensor, value in sources if not isinstance(tensor, Table)}
        for tensor, place in self._left_open.items():
            inputs[tensor] = inputs.get(tensor) or _as_constant(form.numbers[place])
        extents: dict[Var, int] = {v: _index(form.numbers[p]) for p, v in self._dimensions.items()}
        return Binding(self._body, inputs, extents)


def _index(number: Number) -> int:
    assert isinstance(number, int)
    return number


def _compiled_in(number: Number) -> Filling:
    return number.data if isinstance(number, Contents) else number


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


def _dimensions(
    shifted: dict[int, _Shifted], columns: Sequence[tuple[int, ...]]
) -> dict[int, Dimension]:
    """A variable for each leader, whose range keeps positive all that have been so."""
    least: dict[int, int] = {}
    for place, (leader, sign, shift) in shifted.items():
        least.setdefault(leader, -LARGEST_EXTENT)
        if sign > 0 and min(columns[place]) >= 0:
            least[leader] = max(least[leader], min(*columns[place], 1) - shift)
    return {
        leader: Dimension((min(low, *seen), max(LARGEST_EXTENT, *seen)), usual=max(seen))
        for leader, low in least.items()
        for seen in [columns[leader]]
    }


class Patterns:
    """What a network's layers have looked like, in all the graphs that were traced from it."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Pattern] = {}
        self.history: list[str] = []
        """The fingerprints of the first few of those graphs, which the cache's keys hold."""

    def applied_to(self, forms: Sequence[LayerForm]) -> list[Binding]:
        """A layer is recognised by its place among those of the same structure."""
        alike: dict[Hashable, list[LayerForm]] = {}
        for form in forms:
            alike.setdefault(form.structure, []).append(form)
        bindings = {
            form: self._pattern((structure, place, len(peers)), form).applied_to(form)
            for structure, peers in alike.items()
            for place, form in enumerate(peers)
        }
        return [bindings[form] for form in forms]

    def _pattern(self, key: Hashable, form: LayerForm) -> Pattern:
        """Each misfit makes the pattern more general, so that there are soon no more."""
        pattern = self._known.pop(key, None)
        if pattern is None or not pattern.fits(form.numbers):
            pattern = Pattern(form, pattern.samples if pattern else ())
        self._known[key] = pattern
        if len(self._known) > MOST_REMEMBERED_LAYERS:
            self._known.pop(next(iter(self._known)), None)
        return pattern
