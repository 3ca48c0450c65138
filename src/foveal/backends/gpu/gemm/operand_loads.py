"""The ways in which a loop's operands reach the registers of its work-items."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

from foveal.backends.lowering.loops.axes import lane_numbers
from foveal.ir.arithmetic import minimum, splat
from foveal.ir.builder import Builder
from foveal.ir.expr import Axis, Expr, Extent, Load, Var
from foveal.ir.index import known, ravel, unravel
from foveal.ir.traverse import find, postorder, replace, substitute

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
    consume: Callable[[Vectors, Extent], None]
    """Takes the vectors of a turn, and its number."""

    def emit(self, builder: Builder, feed: Feed, seat: Expr) -> int:
        """Returns how many bytes of local memory that takes."""
        if feed is Feed.STAGED:
            return self._emit_staged(builder, seat)
        if feed is Feed.PREFETCHED:
            self._emit_prefetched(builder)
        else:
            self._emit_direct(builder)
        return 0

    def _picked(self, read: Callable[[int, Position], Expr]) -> Vectors:
        """`read` takes the number of an operand, and the position of one of its vectors."""
        return [
            [
                [read(number, {**pick, self.step: step}) for pick in operand.picks]
                for number, operand in enumerate(self.operands)
            ]
            for step in self.own_steps
        ]

    def _emit_direct(self, builder: Builder) -> None:
        with builder.loop(0, self.turn.extent) as turn:

            def read(number: int, at: Position) -> Expr:
                vector = self.operands[number].vector
                return builder.let(substitute(vector, {**at, self.turn: turn}))

            self.consume(self._picked(read), turn)

    def _emit_prefetched(self, builder: Builder) -> None:
        ahead = _Ahead(builder, self.turn)
        held = self._picked(lambda number, at: ahead.hold(self.operands[number].vector, at))
        with builder.loop(1, self.turn.extent) as turn:
            coming = ahead.load(turn)
            self.consume(held, turn - 1)
            ahead.keep(coming)
        self.consume(held, self.turn.extent - 1)

    def _emit_staged(self, builder: Builder, seat: Expr) -> int:
        """The next loads start before the barrier, past which no compiler delays them."""
        shelves = [_Shelves(builder, operand, self.step) for operand in self.operands]
        ahead = _Ahead(builder, self.turn)
        held = [
            (each, at, ahead.hold(operand.vector, at))
            for each, operand in zip(shelves, self.operands, strict=True)
            for at in each.dealt_to(seat)
        ]
        with builder.loop(0, self.turn.extent) as turn:
            for each, at, vector in held:
                each.write(turn, at, vector)
            with builder.if_(turn + 1 < self.turn.extent):
                ahead.keep(ahead.load(builder.let(turn + 1, within=self.turn)))
            builder.call("barrier")
            self.consume(self._picked(lambda number, at: shelves[number].read(turn, at)), turn)
        return sum(each.nbytes for each in shelves)


class _Ahead:
    """Loads that start a turn early. Work on them is put off, as it would have to wait for them."""

    def __init__(self, builder: Builder, turn: Axis) -> None:
        self._builder, self._turn = builder, turn
        self._variables: dict[Expr, Var] = {}

    def hold(self, operand: Expr, at: Position) -> Expr:
        """One of the operand's vectors, in terms of variables that start at the first turn."""
        vector = substitute(operand, at)

        def is_part(node: Expr) -> bool:
            """A load, or whatever else changes with the turn, such as a test for padding."""
            return isinstance(node, Load) or not find(Load, node)

        nodes = postorder([vector], lambda node: () if is_part(node) else node.args)
        for part in (node for node in nodes if self._turn in node.free and is_part(node)):
            if part not in self._variables:
                first = splat(substitute(part, {self._turn: 0}), part.lanes)
                self._variables[part] = self._builder.variable(first)
        return replace(vector, self._variables)

    def load(self, turn: Expr) -> list[Expr]:
        return [self._builder.let(substitute(x, {self._turn: turn})) for x in self._variables]

    def keep(self, loaded: Sequence[Expr]) -> None:
        for variable, value in zip(self._variables.values(), loaded, strict=True):
            self._builder.assign(variable, value)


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
