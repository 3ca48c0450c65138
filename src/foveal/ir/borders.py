"""The operations that bring an index from beyond the edge of an image into [0, extent)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from foveal.core.dtypes import INDEX, Array
from foveal.ir.arithmetic import maximum, minimum, select
from foveal.ir.expr import Expr, Op
from foveal.ir.operations import Bounds, Operation, declare

RARE_REMAINDER = declare(Operation("rare_remainder", (INDEX, INDEX), INDEX, np.fmod))
"""The remainder of natural numbers, the first of which is nearly always the smaller already."""


def _replicate(index: Array, extent: Array) -> Any:
    return np.clip(index, 0, extent - 1)


def _reflect101(index: Array, extent: Array) -> Any:
    period = np.maximum(2 * extent - 2, 1)
    return np.minimum(index % period, -index % period)


def _reflect(index: Array, extent: Array) -> Any:
    return np.minimum(index % (2 * extent), (-1 - index) % (2 * extent))


def _inside(_index: Bounds, extent: Bounds) -> Bounds:
    return 0, max(extent[1] - 1, 0)


def _expand(node: Op) -> Expr:
    """A border in plain arithmetic. Only an index that is a whole image away needs a division."""
    position, extent = node.args
    if node.name == "replicate":
        return minimum(maximum(position, 0), extent - 1)
    mirrored = maximum(position, -position - (node.name != "reflect101"))
    period = {"wrap": extent, "reflect": 2 * extent, "reflect101": maximum(2 * extent - 2, 1)}
    turned = Op(RARE_REMAINDER, (mirrored, period[node.name]), node.dtype)
    if node.name == "wrap":
        return select(position < 0, extent - 1 - turned, turned)
    return minimum(turned, period[node.name] - turned - (node.name == "reflect"))


def _border(name: str, numpy: Callable[[Array, Array], Any]) -> str:
    row = Operation(name, (INDEX, INDEX), INDEX, numpy, _inside, expansion=_expand, is_border=True)
    return declare(row)


BORDERS = (
    _border("replicate", _replicate),
    _border("reflect101", _reflect101),
    _border("reflect", _reflect),
    _border("wrap", np.mod),
)
