"""Packed weights and other constants, made once for all the programs that read the same."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from foveal.core.arrays import place_of
from foveal.core.cold import let_go
from foveal.core.dtypes import Array, dense
from foveal.core.weak import WeakKeys, WeakValues
from foveal.ir.evaluate import as_view, evaluate
from foveal.ir.printer import Printer
from foveal.ir.tensor import Table, Tensor
from foveal.ir.traverse import upstream

Held = TypeVar("Held")

LARGEST_COMPARED_BYTES = 4096
"""A table up to this size is known by its contents, and a larger one by where it lies."""


@dataclass(frozen=True, eq=False)
class Constant(Generic[Held]):
    contents: Held
    sources: list[Array]
    """While they live, no other array can lie where they do."""


class Constants(Generic[Held]):
    """`hold` puts an array where a back end's kernels can read it. Unused constants are freed."""

    def __init__(self, hold: Callable[[Array], Held]) -> None:
        self._hold, self._making = hold, threading.Lock()
        self._known: WeakValues[Hashable, Constant[Held]] = WeakValues()
        self._by_tensor: WeakKeys[Tensor, Constant[Held]] = WeakKeys()

    def of(self, tensor: Tensor) -> Constant[Held]:
        known = self._by_tensor.get(tensor)
        return known or self._by_tensor.setdefault(tensor, self._with_contents_of(tensor))

    def _with_contents_of(self, tensor: Tensor) -> Constant[Held]:
        printer, parts = Printer(), list(upstream(tensor))
        key = tuple(
            (printer.name(part), _identity(part))
            if isinstance(part, Table)
            else printer.definition(part)
            for part in parts
        )
        with self._making:
            found = self._known.get(key)
            if found is None:
                arrays: dict[Tensor, Array] = {t: t.data for t in parts if isinstance(t, Table)}
                view, sources = as_view(tensor, arrays), list(arrays.values())
                contents = self._hold(evaluate(tensor) if view is None else dense(view))
                found = self._known.setdefault(key, Constant(contents, sources))
                for source in sources:
                    let_go(source)
            return found


def _identity(table: Table) -> Hashable:
    is_small = table.data.nbytes <= LARGEST_COMPARED_BYTES
    return table.shape, table.dtype, table.data.tobytes() if is_small else place_of(table.data)
