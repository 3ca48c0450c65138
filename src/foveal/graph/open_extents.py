"""Variables in place of the extents that an operator only hands on."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from foveal.core.dtypes import INDEX, DType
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


@functools.cache
def _open_extent(from_the_end: int) -> OpenExtent:
    """Axes that broadcast together share one. Those that are equal by chance do not."""
    return OpenExtent("extent", bounds=(LEAST_OPEN_EXTENT, INDEX.limits[1]))


def opened(
    types: Sequence[TensorType], axes: OpenAxes
) -> tuple[tuple[OpenType, ...], dict[Var, int]] | None:
    """The types with those axes open, and the value of each variable, if there can be any."""
    open_types = []
    extents: dict[Var, int] = {}
    for place, (shape, dtype, quantization) in enumerate(types):
        changed: list[Extent] = list(shape)
        for axis in axes.of_input(place, len(shape)):
            if (extent := shape[axis]) != 1:
                changed[axis] = variable = _open_extent(len(shape) - axis)
                if extents.setdefault(variable, extent) != extent or not extent:
                    return None
        open_types.append(OpenType(tuple(changed), dtype, quantization))
    return (tuple(open_types), extents) if extents else None
