"""Cuts an axis where its tests of position change their answers, as at the edge of a padding.

Within each piece those tests are gone, so its loads are plain and vectorise.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from foveal.backends.lowering.writes import Writes, expressions_of, transformed
from foveal.core.dtypes import BOOL, INDEX
from foveal.ir.arithmetic import const
from foveal.ir.expr import Axis, Expr, Op
from foveal.ir.index import known, stride
from foveal.ir.traverse import rewrite, walk

MOST_PIECES = 12


@dataclass(frozen=True)
class Piece:
    start: int
    stop: int
    writes: Writes


@dataclass(frozen=True)
class _Test:
    """A node that equals `before` where the axis is below `until`, and `after` from `since` on."""

    until: int
    since: int
    before: Expr
    after: Expr


def _is_comparison(node: Expr) -> bool:
    return (
        isinstance(node, Op)
        and node.name in ("lt", "le", "min", "max")
        and node.args[0].dtype is INDEX
    )


def tests_position(axis: Axis, writes: Writes) -> bool:
    return any(_is_comparison(node) and axis in node.free for node in walk(*expressions_of(writes)))


def _as_test(node: Expr, axis: Axis) -> _Test | None:
    if not isinstance(node, Op) or axis not in node.free or not _is_comparison(node):
        return None
    left, right = node.args
    # The node takes its first value exactly where this is negative.
    margin = left - right - (node.name == "le")
    outcomes: Collection[Expr] = {"min": (left, right), "max": (right, left)}.get(
        node.name, (const(True, BOOL), const(False, BOOL))
    )
    step = stride(margin, axis)
    if not step:
        return None
    before, after = outcomes
    if step < 0:
        margin, step, before, after = -1 - margin, -step, after, before
    low, high = map(int, (margin - axis * step).bounds)
    return _Test(-(high // step), -(low // step), before, after)


def pieces(axis: Axis, writes: Writes) -> list[Piece]:
    """Pieces that cover the axis in order. Tests may remain in the narrow ones between others."""
    found: list[Piece] = []
    for piece in _sweep(axis, writes):
        found.append(piece)
        if len(found) > MOST_PIECES:
            return [Piece(0, known(axis.extent), writes)]
    return found


def _sweep(axis: Axis, writes: Writes) -> Iterator[Piece]:
    start, extent = 0, known(axis.extent)
    while start < extent:
        piece = _piece_from(start, extent, axis, writes)
        yield piece
        start = piece.stop


def _piece_from(start: int, extent: int, axis: Axis, writes: Writes) -> Piece:
    stops = [extent]

    def decided(node: Expr) -> Expr | None:
        test = _as_test(node, axis)
        if test is None:
            return None
        if start >= test.since:
            return test.after
        stops.append(test.until if start < test.until else test.since)
        return test.before if start < test.until else None

    simpler = transformed(writes, lambda expr: rewrite(expr, decided))
    return Piece(start, min(stops), simpler)
