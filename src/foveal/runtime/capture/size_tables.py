"""Lookup tables that the host works out from sizes alone, such as the taps of a resize.

They are inputs of the program, so that one program serves every size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from foveal.backends.device_array import Memory, copy_to
from foveal.core.dtypes import Array, as_dtype
from foveal.core.shape_functions import Dimensions, ShapeFunction
from foveal.core.types import TensorType
from foveal.graph.graph import Value
from foveal.ir.shapes import example_of
from foveal.ir.shapes.functions import shape_function

Tabulator: TypeAlias = Callable[..., Sequence[Array]]
"""Makes tables from some sizes. The last size is each table's last extent; others are fixed."""


class _TableMaker(NamedTuple):
    """A tabulator, and the function that gives its sizes from a call's dimensions."""

    tabulate: Tabulator
    sizes: ShapeFunction


class SizeTables:
    """The size tables of one recording, and the means to make them for other extents."""

    def __init__(self) -> None:
        self.inputs: list[Value] = []
        self.examples: list[Array] = []
        """Their contents in the call that was recorded."""
        self._makers: list[_TableMaker] = []

    def add(self, tabulate: Tabulator, sizes: Sequence[int]) -> list[Value]:
        """Makes tables for the recorded call, and gives the graph inputs that stand for them."""
        tables = tabulate(*map(example_of, sizes))
        inputs = [Value(TensorType((*t.shape[:-1], sizes[-1]), as_dtype(t.dtype))) for t in tables]
        self.inputs += inputs
        self.examples += tables
        self._makers.append(_TableMaker(tabulate, shape_function(sizes)))
        return inputs

    def made_for(self, extents: Dimensions, device: Memory | None) -> list[Any]:
        """All the tables for a call with these extents, on its device."""
        made = [table for tabulate, sizes in self._makers for table in tabulate(*sizes(extents))]
        return on_device(made, device)


def on_device(tables: Sequence[Array], device: Memory | None) -> list[Any]:
    """The tables in the memory of a call's arrays, so that no call has to copy them there."""
    return [copy_to(device, table) for table in tables]
