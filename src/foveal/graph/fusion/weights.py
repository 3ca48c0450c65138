"""Layers that differ only in their weights share a body, which has a blank for each of those."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence

from foveal.core.arrays import place_of
from foveal.core.dtypes import Array
from foveal.ir.expr import Expr, Load
from foveal.ir.tensor import ConstTensor, Joined, Primitive, Stage, Tensor, WeightPlaceholder, load
from foveal.ir.traverse import rewrite, upstream

MOST_ELEMENTS_COMPILED_IN = 8
"""So few may well end up in a kernel's instructions, where they simplify it."""

_TELLING_ELEMENTS = 16
"""Different weights nearly always differ within this many."""


def is_compiled_in(table: ConstTensor) -> bool:
    return table.data.size <= MOST_ELEMENTS_COMPILED_IN


def kind_of(table: ConstTensor) -> Hashable:
    """Equal for tables that one blank can stand for, with little loss of what is known of them."""
    if is_compiled_in(table):
        return table.data.tobytes()
    if not table.dtype.is_integer:
        return table.order
    low, high = map(int, table.bounds)
    return table.order, low < 0, max(~low, high).bit_length()


def have_same_contents(array: Array, other: Array) -> bool:
    if (array.shape, array.dtype) != (other.shape, other.dtype):
        return False
    if array is other or place_of(array) == place_of(other):
        return True
    ends = _TELLING_ELEMENTS, None
    return all(array.flat[:end].tobytes() == other.flat[:end].tobytes() for end in ends)


def placeholder_for(tables: Sequence[ConstTensor]) -> WeightPlaceholder:
    lows, highs = zip(*(each.bounds for each in tables), strict=True)
    like = tables[0]
    return WeightPlaceholder(
        like.shape, like.dtype, like.quantization, span=(min(lows), max(highs)), order=like.order
    )


class WeightBinding:
    """One layer's table for each blank of its body."""

    def __init__(self, tables: Mapping[WeightPlaceholder, ConstTensor]) -> None:
        self._filled: dict[Tensor, Tensor] = dict(tables.items())

    def filled_in(self, constant: Tensor) -> Tensor:
        """A tensor that is computed from blanks and tables, as computed from tables alone."""
        if self._filled and constant not in self._filled:
            for part in upstream(constant):
                if part not in self._filled:
                    self._filled[part] = self._reading_tables(part)
        return self._filled.get(constant, constant)

    def _reading_tables(self, tensor: Tensor) -> Tensor:
        def redirected(node: Expr) -> Expr | None:
            if isinstance(node, Load):
                return load(self._filled[node.tensor], node.args, node.dtype)
            return None

        if isinstance(tensor, Joined):
            tensor = dataclasses.replace(tensor, parts=tuple(self._filled[p] for p in tensor.parts))
        if isinstance(tensor, Stage):
            return dataclasses.replace(tensor, body=rewrite(tensor.body, redirected))
        if isinstance(tensor, Primitive):
            sources = tuple(self._filled[each] for each in tensor.sources)
            return dataclasses.replace(tensor, sources=sources)
        return tensor
