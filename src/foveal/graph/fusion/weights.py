"""Weight placeholders, by which layers that differ only in their weights share one body.

A placeholder tells a template the range and layout of a constant tensor, and nothing of its
contents. So a shared body is lowered once, and each layer's own weights are packed for it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence

from foveal.core.arrays import place_of
from foveal.core.dtypes import Array
from foveal.ir.expr import Expr, Load
from foveal.ir.tensor import (
    Concatenation,
    ConstTensor,
    Primitive,
    Stage,
    Tensor,
    WeightPlaceholder,
    load,
)
from foveal.ir.traverse import rewrite, upstream

MOST_ELEMENTS_COMPILED_IN = 8
"""A constant this small gets no placeholder, since it may simplify a kernel's instructions."""

_TELLING_ELEMENTS = 16
"""Different weights nearly always differ within this many."""


def is_compiled_in(weights: ConstTensor) -> bool:
    return weights.data.size <= MOST_ELEMENTS_COMPILED_IN


def kind_of(weights: ConstTensor) -> Hashable:
    """A key that is equal for constants that one placeholder can stand for with little loss."""
    if is_compiled_in(weights):
        return weights.data.tobytes()
    if not weights.dtype.is_integer:
        return weights.order
    low, high = map(int, weights.bounds)
    return weights.order, low < 0, max(~low, high).bit_length()


def have_same_contents(array: Array, other: Array) -> bool:
    """Whether two arrays have one shape and type, and the same bits in each element."""
    if (array.shape, array.dtype) != (other.shape, other.dtype):
        return False
    if array is other or place_of(array) == place_of(other):
        return True
    ends = _TELLING_ELEMENTS, None
    return all(array.flat[:end].tobytes() == other.flat[:end].tobytes() for end in ends)


def placeholder_for(constants: Sequence[ConstTensor]) -> WeightPlaceholder:
    """A placeholder that can stand for any of these, which have one shape and `kind_of`."""
    lows, highs = zip(*(each.bounds for each in constants), strict=True)
    like = constants[0]
    return WeightPlaceholder(
        like.shape, like.dtype, like.quantization, span=(min(lows), max(highs)), order=like.order
    )


class WeightBinding:
    """One layer's constant tensor for each weight placeholder of its body."""

    def __init__(self, constants: Mapping[WeightPlaceholder, ConstTensor]) -> None:
        self._filled: dict[Tensor, Tensor] = dict(constants.items())

    def filled_in(self, constant: Tensor) -> Tensor:
        """A tensor that is computed from placeholders, as computed from this layer's weights."""
        if self._filled and constant not in self._filled:
            for part in upstream(constant):
                if part not in self._filled:
                    self._filled[part] = self._reading_constants(part)
        return self._filled.get(constant, constant)

    def _reading_constants(self, tensor: Tensor) -> Tensor:
        """A copy of a tensor that reads the filled-in form of each of its sources."""

        def redirected(node: Expr) -> Expr | None:
            if isinstance(node, Load):
                return load(self._filled[node.tensor], node.args, node.dtype)
            return None

        if isinstance(tensor, Concatenation):
            tensor = dataclasses.replace(tensor, parts=tuple(self._filled[p] for p in tensor.parts))
        if isinstance(tensor, Stage):
            return dataclasses.replace(tensor, body=rewrite(tensor.body, redirected))
        if isinstance(tensor, Primitive):
            sources = tuple(self._filled[each] for each in tensor.sources)
            return dataclasses.replace(tensor, sources=sources)
        return tensor
