"""Builds the bodies of groups from their stages. Layers that differ only in weights share one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from foveal.graph.definition.body import Body
from foveal.graph.fusion.compositions import Composition, GroupInput
from foveal.graph.fusion.group import Binding
from foveal.graph.fusion.weights import (
    WeightBinding,
    have_same_contents,
    is_compiled_in,
    placeholder_for,
)
from foveal.graph.graph import Value, constant
from foveal.ir.expr import Dimension, Expr, Extent, Var
from foveal.ir.index import as_extent, as_index
from foveal.ir.tensor import ConstTensor, Tensor, WeightPlaceholder
from foveal.ir.traverse import substitute

MOST_REMEMBERED_LAYERS = 8192
MOST_REMEMBERED_CHAINS = 512


def _are_same(one: ConstTensor, other: ConstTensor) -> bool:
    return have_same_contents(one.data, other.data)


class _SharedBody:
    """One body for the groups that have one key.

    A layer's body has a weight placeholder for each constant tensor but the tiniest. A chain's has
    them all compiled in.
    """

    def __init__(self, groups: Sequence[Composition]) -> None:
        first = groups[0]
        self._dimensions = [
            Dimension(each.bounds, each.hint, symbol.name)
            for symbol, each in first.variables.items()
        ]
        values = {
            symbol: own + each.shift
            for (symbol, each), own in zip(first.variables.items(), self._dimensions, strict=True)
        }

        def local(size: Extent) -> Expr:
            return substitute(as_index(size), values)

        def placeholder(source: GroupInput) -> Tensor:
            shape = tuple(as_extent(local(extent)) for extent in source.shape)
            pitch = None if source.pitch is None else local(source.pitch)
            return Tensor(shape, source.value.dtype, source.value.quantization, pitch)

        self._constants = [
            column[0] if first.is_chain or is_compiled_in(column[0]) else placeholder_for(column)
            for column in zip(*(group.constants for group in groups), strict=True)
        ]
        constants = iter(self._constants)
        self._sources = [next(constants) if s.contents else placeholder(s) for s in first.sources]
        tensors: dict[GroupInput | Value, Tensor] = dict(
            zip(first.sources, self._sources, strict=True)
        )
        calls = []
        for node, stages, inputs, sizes in first.calls:
            results = stages.copied(
                [tensors[each] for each in inputs],
                [next(constants) for _ in stages.constants],
                list(map(local, sizes)),
            )
            tensors.update(zip(node.outputs, results, strict=True))
            calls.append((node.operator.name, results))
        self._body = Body(calls, [tensors[v] for v in first.outputs], is_chain=first.is_chain)

    def weights_of(self, group: Composition) -> WeightBinding:
        """The group's own constant tensor for each weight placeholder."""
        pairs = zip(self._constants, group.constants, strict=True)
        return WeightBinding(
            {shared: own for shared, own in pairs if isinstance(shared, WeightPlaceholder)}
        )

    def applied_to(self, group: Composition, weights: WeightBinding) -> Binding:
        """The body, bound to one group's inputs, extents and weights."""
        sources = zip(self._sources, group.sources, strict=True)
        inputs = {
            tensor: each.value for tensor, each in sources if not isinstance(tensor, ConstTensor)
        }
        for shared, own in zip(self._constants, group.constants, strict=True):
            if isinstance(shared, WeightPlaceholder) and shared not in inputs:
                inputs[shared] = constant(own.data)
        formulas = (each.formula for each in group.variables.values())
        extents: dict[Var, Extent] = dict(zip(self._dimensions, formulas, strict=True))
        return Binding(self._body, inputs, extents, weights)


class _CacheEntry(NamedTuple):
    """A body, and the constant tensors of one group that it was built for."""

    body: _SharedBody
    constants: Sequence[ConstTensor]
    weights: WeightBinding


class Bodies:
    """A cache of the bodies of some graphs, so that none is lowered twice."""

    def __init__(self, capacity: int = MOST_REMEMBERED_LAYERS) -> None:
        self._known: dict[Hashable, _CacheEntry] = {}
        self._capacity = capacity

    def applied_to(self, groups: Sequence[Composition]) -> list[Binding]:
        """A binding for each group, with a cached body where there is one.

        A group is recognised by its place among those with the same key, and by its weights.
        """
        twins: dict[Hashable, list[Composition]] = {}
        for group in groups:
            twins.setdefault(group.key(), []).append(group)
        found: dict[Composition, _CacheEntry] = {}
        for key, peers in twins.items():
            places = {group: (key, place) for place, group in enumerate(peers)}
            for group, place in places.items():
                known = self._known.pop(place, None)
                if known and all(map(_are_same, known.constants, group.constants)):
                    found[group] = known
            if new := [group for group in peers if group not in found]:
                body = _SharedBody(new)
                found.update((n, _CacheEntry(body, n.constants, body.weights_of(n))) for n in new)
            self._known.update({place: found[group] for group, place in places.items()})
        for oldest in list(self._known)[: -self._capacity]:
            self._known.pop(oldest, None)
        return [found[group].body.applied_to(group, found[group].weights) for group in groups]


_chains = Bodies(MOST_REMEMBERED_CHAINS)
"""The bodies of chains. They hold no weights, so all graphs share them."""


def chain_binding(chain: Composition) -> Binding:
    """The binding of a chain. Its body has its constants compiled in, so only equals share it."""
    (binding,) = _chains.applied_to([chain])
    return binding
