"""The ways in which a loop's operands reach the registers of its work-items."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from foveal.backends.lowering.axes import lane_numbers
from foveal.ir.arithmetic import minimum
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Var
from foveal.ir.index import known, ravel, unravel
from foveal.ir.traverse import substitute

BANK_BYTES = 128
"""Local memory serves so many at once, if no two of them lie a multiple of this apart."""

Position: TypeAlias = Mapping[Axis, Extent]

Vectors: TypeAlias = list[list[list[Expr]]]
"""What a work-item uses in one turn: for each of its steps, the vectors of each operand."""


class Feed(Enum):
    DIRECT = "direct"
    """Each work-item loads what it needs. Neighbours share through the cache."""
    PREFETCHED = "prefetched"
    """The same, a turn ahead."""
    STAGED = "staged"
    """The work-group loads each vector once, a turn ahead, and shares it in local memory."""


@dataclass(frozen=True)
class Operand:
    vector: Expr
    axes: Sequence[Axis]
    """They choose among a work-group's vectors of one turn, in the order of global memory."""
    picks: Sequence[Position]
    """Those that a work-item uses in each of its steps."""


@dataclass(frozen=True)
class Loop:
    turn: Axis
    step: Axis
    """Counts a work-group's steps within a turn. It is among the axes of every operand."""
    own_steps: Sequence[Extent]
    operands: Sequence[Operand]
    consume: Callable[[Vectors], None]

    def emit(self, builder: Builder, feed: Feed, seat: Expr) -> int:
        """Returns how many bytes of local memory that takes."""
        if feed is Feed.STAGED:
            return self._emit_staged(builder, seat)
        if feed is Feed.PREFETCHED:
            self._emit_prefetched(builder)
        else:
            with builder.loop(0, self.turn.extent) as turn:
                self.consume(self._loaded(turn, builder.let))
        return 0

    def _picked(self, read: Callable[[int, Position], Expr]) -> Vectors:
        return [
            [
                [read(number, {**pick, self.step: step}) for pick in operand.picks]
                for number, operand in enumerate(self.operands)
            ]
            for step in self.own_steps
        ]

    def _loaded(self, turn: Extent, hold: Callable[[Expr], Expr]) -> Vectors:
        return self._picked(
            lambda n, at: hold(substitute(self.operands[n].vector, {**at, self.turn: turn}))
        )

    def _emit_prefetched(self, builder: Builder) -> None:
        held = self._loaded(0, builder.variable)
        with builder.loop(1, self.turn.extent) as turn:
            coming = self._loaded(turn, builder.let)
            self.consume(held)
            for variable, value in zip(_flattened(held), _flattened(coming), strict=True):
                assert isinstance(variable, Var)
                builder.assign(variable, value)
        self.consume(held)

    def _emit_staged(self, builder: Builder, seat: Expr) -> int:
        shelves = [_Shelves(builder, operand, self.step) for operand in self.operands]

        def consume(turn: Extent) -> None:
            self.consume(self._picked(lambda n, at: shelves[n].read(turn, at)))

        def stock(turn: Extent, meanwhile: Callable[[], None]) -> None:
            fetched = [
                (each, at, builder.let(substitute(operand.vector, {**at, self.turn: turn})))
                for each, operand in zip(shelves, self.operands, strict=True)
                for at in each.dealt_to(seat)
            ]
            meanwhile()
            for each, at, vector in fetched:
                each.write(turn, at, vector)
            builder.call("barrier")

        stock(0, lambda: None)
        with builder.loop(1, self.turn.extent) as turn:
            stock(turn, lambda: consume(turn - 1))
        consume(self.turn.extent - 1)
        return sum(each.nbytes for each in shelves)


def staged_bytes(steps: int, bytes_per_step: int) -> int:
    """The most that one operand takes, with its padding and alignment."""
    return 2 * steps * bytes_per_step + 3 * BANK_BYTES


class _Shelves:
    """Local memory for two turns of an operand, so that one barrier a turn is enough."""

    def __init__(self, builder: Builder, operand: Operand, step: Axis) -> None:
        vector, steps = operand.vector, known(step.extent)
        self._builder, self._step, self._lanes = builder, step, vector.lanes
        self._axes = [axis for axis in operand.axes if axis is step or axis in vector.free]
        self._others = [axis for axis in self._axes if axis is not step]
        count, size = math.prod(_extents(self._others)), vector.lanes * vector.dtype.size
        # Neighbours may store different steps of one row, so those start in different banks.
        self._pitch = count + BANK_BYTES // (size * steps) * (steps > 1)
        self._scratch = builder.allocate(
            2 * steps * self._pitch * vector.lanes, vector.dtype, shared=True
        )
        self.nbytes = staged_bytes(steps, count * size)

    def dealt_to(self, seat: Expr) -> list[Position]:
        """Where the vectors do not come out even, the spare work-items repeat the last."""
        shape, size = _extents(self._axes), int(seat.bounds[1]) + 1
        count = math.prod(shape)
        numbers = (minimum(first + seat, count - 1) for first in range(0, count, size))
        return [dict(zip(self._axes, unravel(each, shape), strict=True)) for each in numbers]

    def _offset(self, turn: Extent, at: Position) -> Expr:
        shelf = turn % 2 * self._step.extent + at[self._step]
        within = ravel([at[axis] for axis in self._others], _extents(self._others))
        return (shelf * self._pitch + within) * self._lanes + lane_numbers(self._lanes)

    def write(self, turn: Extent, at: Position, vector: Expr) -> None:
        self._builder.store(self._scratch, self._offset(turn, at), vector)

    def read(self, turn: Extent, at: Position) -> Expr:
        return self._scratch[self._offset(turn, at)]


def _extents(axes: Sequence[Axis]) -> list[int]:
    return [known(axis.extent) for axis in axes]


def _flattened(vectors: Vectors) -> list[Expr]:
    return [each for step in vectors for operand in step for each in operand]
