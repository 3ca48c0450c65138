"""Variables in place of the extents that an operator only hands on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from foveal.core.dtypes import INDEX, DType
from foveal.core.limits import MOST_AXES
from foveal.core.quantization import Quantization
from foveal.core.types import TensorType
from foveal.ir.expr import Extent, Var
from foveal.ops.definition import OpenAxes

LEAST_OPEN_EXTENT = 2
"""An axis of one element broadcasts, and an empty one is never read."""


class OpenExtent(Var):
    __slots__ = ()


class OpenType(NamedTuple):
    shape: tuple[Extent, ...]
    dtype: DType
    quantization: Quantization | None


_FROM_THE_END = [
    OpenExtent("extent", bounds=(LEAST_OPEN_EXTENT, INDEX.limits[1])) for _ in range(MOST_AXES)
]
"""Axes that broadcast together share one. Those that are equal by chance do not."""


def opened(
    types: Sequence[TensorType], axes: OpenAxes
) -> tuple[tuple[OpenType, ...], dict[Var, int]] | None:
    """The types with those axes open, and the value of each variable, if there can be any."""
    open_types = []
    extents: dict[Var, int] = {}
    for place, (shape, dtype, quantization) in enumerate(types):
        if len(shape) > MOST_AXES or 0 in shape:
            return None
        changed: list[Extent] = list(shape)
        for axis in axes.of_input(place, len(shape)):
            if (extent := shape[axis]) != 1:
                changed[axis] = variable = _FROM_THE_END[axis - len(shape)]
                if extents.setdefault(variable, extent) != extent:
                    return None
        open_types.append(OpenType(tuple(changed), dtype, quantization))
    return (tuple(open_types), extents) if extents else None
