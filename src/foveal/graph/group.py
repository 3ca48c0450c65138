"""A fusion group: nodes that a back end is asked to compute together."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from foveal.graph.body import Argument, Attribute, Body, Input, Recipe, Result, Size
from foveal.graph.graph import Node, Value
from foveal.ir.expr import Extent, Var
from foveal.ir.tensor import Table, Tensor
from foveal.ir.traverse import resolve, upstream
from foveal.ops.roles import Role

LARGEST_COMPILED_CONSTANT = 16
"""In arithmetic on images, a constant of up to this many elements is compiled in."""

_shared_body = functools.lru_cache(maxsize=512)(Body)


class Group:
    """A body, and the values of a graph that it is applied to.

    `outputs` are the values to store: by default, the last node's. `storage` maps the result of a
    view, which no kernel computes, to the value with its bytes.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Sequence[Value] | None = None,
        storage: Mapping[Value, Value] | None = None,
        *,
        serves_any_size: bool = False,
    ) -> None:
        self.nodes = tuple(nodes)
        stored = nodes[-1].outputs if outputs is None else outputs
        writer = _RecipeWriter(serves_any_size)
        recipe = writer.recipe(nodes, stored)
        self.body = _shared_body(recipe) if serves_any_size else Body(recipe)
        self.operators = self.body.operators
        self.outputs: dict[Tensor, Value] = dict(zip(self.body.outputs, stored, strict=True))
        self.inputs: dict[Tensor, Value] = {}
        """Where each tensor that the body reads comes from. Tables need no entry."""
        self.extents: dict[Var, int] = {self.body.sizes[s]: n for s, n in writer.sizes.items()}
        """The value of each run-time extent, and of each pitch when its rows lie end to end."""
        for (value, _), given in writer.inputs.items():
            tensor = self.body.inputs[given]
            if not isinstance(tensor, Table):
                self.inputs[tensor] = (storage or {}).get(value, value)
            actual = (*value.shape, math.prod(value.shape[1:]))
            symbols = zip((*tensor.shape, tensor.pitch), actual, strict=True)
            self.extents.update((symbol, n) for symbol, n in symbols if isinstance(symbol, Var))

    @property
    def values(self) -> dict[Tensor, Value]:
        """The value behind each input and output."""
        return self.inputs | self.outputs

    def resolve(self, extent: Extent) -> int:
        return resolve(extent, self.extents)

    def shape_of(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(map(self.resolve, tensor.shape))

    @cached_property
    def _sizes(self) -> list[tuple[int, int]]:
        tensors = self.body.remembered(upstream, lambda: list(upstream(*self.body.outputs)))
        forms = {(tensor.shape, tensor.dtype): tensor for tensor in tensors}
        return [(math.prod(self.shape_of(each)), each.dtype.size) for each in forms.values()]

    @property
    def largest_size(self) -> int:
        """The most elements in any tensor of the body, whether or not it will be stored."""
        return max(size for size, _ in self._sizes)

    @property
    def largest_bytes(self) -> int:
        return max(size * itemsize for size, itemsize in self._sizes)


class _RecipeWriter:
    def __init__(self, serves_any_size: bool) -> None:
        self._serves_any_size = serves_any_size
        self._made: dict[Value, Result] = {}
        self.inputs: dict[tuple[Value, Input], Input] = {}
        self.sizes: dict[Size, int] = {}

    def recipe(self, nodes: Sequence[Node], outputs: Sequence[Value]) -> Recipe:
        calls = []
        for number, node in enumerate(nodes):
            arguments = tuple(
                (name, self._argument(node, node.operator.roles[name], given))
                for name, given in node.arguments.items()
            )
            calls.append((node.operator, arguments))
            self._made.update((v, Result(number, place)) for place, v in enumerate(node.outputs))
        return Recipe(tuple(calls), tuple(self._made[v] for v in outputs), self._serves_any_size)

    def _argument(self, node: Node, role: Role, given: Any) -> Argument:
        if role.is_input and isinstance(given, tuple):
            return tuple(self._argument(node, role, each) for each in given)
        if isinstance(given, Value):
            return self._made.get(given) or self._input(node, role, given)
        if role is Role.EXTENT and given is not None and self._serves_any_size:
            self.sizes[size := Size(len(self.sizes))] = given
            return size
        return Attribute(given, repr(given))

    def _input(self, node: Node, role: Role, value: Value) -> Input:
        """One value may be two inputs, if two readers need different extents of it known."""
        form = self._form(node, role, value)
        numbered = dataclasses.replace(form, number=len(self.inputs))
        return self.inputs.setdefault((value, form), numbered)

    def _form(self, node: Node, role: Role, value: Value) -> Input:
        fixed = Input(0, *value.type)
        if not self._serves_any_size:
            return dataclasses.replace(fixed, data=value.data) if value.is_constant else fixed
        if not node.operator.is_pointwise:
            flexible = [axis < role.run_time_axes for axis in range(value.rank)]
        elif value.is_constant and value.type.size <= LARGEST_COMPILED_CONSTANT and value.rank < 2:
            return dataclasses.replace(fixed, data=value.data, data_key=value.data.tobytes())
        else:
            result = node.output.shape
            aligned = enumerate(value.shape, len(result) - value.rank)
            flexible = [axis < 2 and extent == result[axis] for axis, extent in aligned]
        shape = tuple(
            None if free and n else n for free, n in zip(flexible, value.shape, strict=True)
        )
        return dataclasses.replace(fixed, shape=shape, has_pitch=shape[:2] == (None, None))
