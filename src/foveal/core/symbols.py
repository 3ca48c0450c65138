"""Which of a call's dimensions are symbolic when it is traced."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from foveal.core.shape_functions import Dimensions

LARGEST_EXTENT = 2**30
"""The largest symbolic size. Twice this, as a reflection needs, still fits 32-bit indices."""

MOST_REMEMBERED_CALLS = 8


if TYPE_CHECKING:
    _Integer = int  # It does all that one does, so shapes are annotated as plain integers.
else:
    _Integer = object


class SymbolicInteger(_Integer):
    """An integer that is given by a formula. In an expression, that formula takes its place."""

    __slots__ = ()

    @property
    def formula(self) -> Any:
        """An index expression of the IR."""
        raise NotImplementedError


class Symbol(NamedTuple):
    """The variable for one dimension. Dimensions that share a symbol are guarded to be equal."""

    leader: int
    """The position of the first dimension that has this symbol."""
    hint: int
    """The size hint: a typical value, by which tiles are chosen."""


Symbols = Sequence[Symbol | None]
"""The symbol of each dimension, or `None` for one that is fixed."""


def symbols_for(dimensions: Dimensions, kinds: Sequence[Hashable], hints: Dimensions) -> Symbols:
    """A symbol for each dimension, which equal ones of one kind share. The kind `None` is fixed."""
    known: dict[Hashable, Symbol] = {}
    return [
        None
        if kind is None or not 0 <= value <= LARGEST_EXTENT
        else known.setdefault((kind, value), Symbol(position, hint))
        for position, (value, kind, hint) in enumerate(zip(dimensions, kinds, hints, strict=True))
    ]


class History:
    """The dimensions of earlier calls. One becomes symbolic when it first changes."""

    def __init__(self) -> None:
        self._calls: dict[int, list[tuple[int, ...]]] = {}

    def symbols_for(self, dimensions: Dimensions, axes: Sequence[int | None]) -> Symbols:
        """Records a call, and returns a symbol for each dimension that has ever changed.

        Those that have always been equal share one, unless they are different `axes`. An axis of
        `None` is for a number that is no extent of an array, and that may follow any axis.
        """
        calls = self._calls.setdefault(len(dimensions), [])
        if (own := tuple(dimensions)) not in calls:
            calls[MOST_REMEMBERED_CALLS - 1 :] = [own]
        columns = list(zip(*calls, strict=True))
        followed = {
            c: axis for c, axis in zip(columns[::-1], axes[::-1], strict=True) if axis is not None
        }
        kinds = [
            (column, followed.get(column) if axis is None else axis)
            if len(set(column)) > 1
            else None
            for column, axis in zip(columns, axes, strict=True)
        ]
        return symbols_for(dimensions, kinds, [max(column[:2]) for column in columns])
