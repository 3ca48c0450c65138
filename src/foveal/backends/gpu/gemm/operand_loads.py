"""A GEMM's K loop, and the ways in which its operands reach the work-items' registers."""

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
"""The width of local memory. Accesses a multiple of this apart have a bank conflict."""

Position: TypeAlias = Mapping[Axis, Extent]

OperandVectors: TypeAlias = list[list[list[Expr]]]
"""What a work-item uses in one iteration: for each of its steps, each operand's vectors."""


class OperandLoad(Enum):
    """How the K loop loads its operands. The values go into tuning labels."""

    DIRECT = "direct"
    """Each work-item loads what it needs. Neighbours share through the cache."""
    PREFETCHED = "prefetched"
    """Each work-item loads what it needs, one iteration ahead."""
    STAGED = "staged"
    """The work-group loads each vector once, an iteration ahead, into a double buffer."""


@dataclass(frozen=True)
class GemmOperand:
    """The left or right operand, as the vectors that a work-group reads in one iteration."""

    vector: Expr
    axes: Sequence[Axis]
    """The axes that choose among those vectors, in the order of global memory."""
    picks: Sequence[Position]
    """The positions of the vectors that this work-item uses in each of its steps."""


@dataclass(frozen=True)
class KLoop:
    """The loop over a GEMM's depth, which loads operands and hands them to `consume`."""

    iteration: Axis
    step: Axis
    """The axis of a work-group's steps within an iteration. Every operand has it."""
    own_steps: Sequence[Extent]
    """The steps that this work-item takes: all of them, but for split-K."""
    operands: Sequence[GemmOperand]
    consume: Callable[[OperandVectors, Extent], None]
    """Emits the arithmetic for an iteration, given its vectors and its number."""

    def emit(self, builder: Builder, operand_load: OperandLoad, local_id: Expr) -> int:
        """Emits the loop, and returns how many bytes of local memory it takes."""
        if operand_load is OperandLoad.STAGED:
            return self._emit_staged(builder, local_id)
        if operand_load is OperandLoad.PREFETCHED:
            self._emit_prefetched(builder)
        else:
            self._emit_direct(builder)
        return 0

    def _picked(self, read: Callable[[int, Position], Expr]) -> OperandVectors:
        """This work-item's vectors, each from `read(operand number, position)`."""
        return [
            [
                [read(number, {**pick, self.step: step}) for pick in operand.picks]
                for number, operand in enumerate(self.operands)
            ]
            for step in self.own_steps
        ]

    def _emit_direct(self, builder: Builder) -> None:
        with builder.loop(0, self.iteration.extent) as iteration:

            def read(number: int, at: Position) -> Expr:
                vector = self.operands[number].vector
                return builder.let(substitute(vector, {**at, self.iteration: iteration}))

            self.consume(self._picked(read), iteration)

    def _emit_prefetched(self, builder: Builder) -> None:
        prefetcher = Prefetcher(builder, self.iteration)
        held = self._picked(lambda number, at: prefetcher.hold(self.operands[number].vector, at))
        with builder.loop(1, self.iteration.extent) as iteration:
            coming = prefetcher.load(iteration)
            self.consume(held, iteration - 1)
            prefetcher.keep(coming)
        self.consume(held, self.iteration.extent - 1)

    def _emit_staged(self, builder: Builder, local_id: Expr) -> int:
        """Emits the staged loop. The next loads precede the barrier, so no compiler delays them."""
        buffers = [_DoubleBuffer(builder, operand, self.step) for operand in self.operands]
        prefetcher = Prefetcher(builder, self.iteration)
        held = [
            (each, at, prefetcher.hold(operand.vector, at))
            for each, operand in zip(buffers, self.operands, strict=True)
            for at in each.dealt_to(local_id)
        ]
        with builder.loop(0, self.iteration.extent) as iteration:
            for each, at, vector in held:
                each.write(iteration, at, vector)
            with builder.if_(iteration + 1 < self.iteration.extent):
                prefetcher.keep(prefetcher.load(builder.let(iteration + 1, within=self.iteration)))
            builder.call("barrier")
            self.consume(
                self._picked(lambda number, at: buffers[number].read(iteration, at)), iteration
            )
        return sum(each.nbytes for each in buffers)


class Prefetcher:
    """Variables that hold loads made an iteration early.

    Arithmetic on them is put off, as it would have to wait for them.
    """

    def __init__(self, builder: Builder, iteration: Axis) -> None:
        self._builder, self._iteration = builder, iteration
        self._variables: dict[Expr, Var] = {}

    def hold(self, operand: Expr, at: Position) -> Expr:
        """One of the operand's vectors, in terms of variables loaded for the first iteration."""
        vector = substitute(operand, at)

        def is_part(node: Expr) -> bool:
            """Whether it is held whole: a load, or a value without one, such as a padding test."""
            return isinstance(node, Load) or not find(Load, node)

        nodes = postorder([vector], lambda node: () if is_part(node) else node.args)
        for part in (node for node in nodes if self._iteration in node.free and is_part(node)):
            if part not in self._variables:
                first = splat(substitute(part, {self._iteration: 0}), part.lanes)
                self._variables[part] = self._builder.variable(first)
        return replace(vector, self._variables)

    def load(self, iteration: Expr) -> list[Expr]:
        """Emits the loads for an iteration, and returns their values for `keep`."""
        return [
            self._builder.let(substitute(x, {self._iteration: iteration})) for x in self._variables
        ]

    def keep(self, loaded: Sequence[Expr]) -> None:
        for variable, value in zip(self._variables.values(), loaded, strict=True):
            self._builder.assign(variable, value)


def staged_bytes(steps: int, bytes_per_step: int) -> int:
    """The most local memory that one operand's double buffer takes, with its padding."""
    return 2 * steps * bytes_per_step + 3 * BANK_BYTES


class _DoubleBuffer:
    """Local memory for two iterations of an operand, so that each needs only one barrier."""

    def __init__(self, builder: Builder, operand: GemmOperand, step: Axis) -> None:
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

    def dealt_to(self, local_id: Expr) -> list[Position]:
        """The positions of the vectors that a work-item fetches. Spare ones repeat the last."""
        shape, size = _extents(self._axes), int(local_id.bounds[1]) + 1
        count = math.prod(shape)
        numbers = (minimum(first + local_id, count - 1) for first in range(0, count, size))
        return [dict(zip(self._axes, unravel(each, shape), strict=True)) for each in numbers]

    def _offset(self, iteration: Extent, at: Position) -> Expr:
        row = iteration % 2 * self._step.extent + at[self._step]
        within = ravel([at[axis] for axis in self._others], _extents(self._others))
        return (row * self._pitch + within) * self._lanes + lane_numbers(self._lanes)

    def write(self, iteration: Extent, at: Position, vector: Expr) -> None:
        self._builder.store(self._scratch, self._offset(iteration, at), vector)

    def read(self, iteration: Extent, at: Position) -> Expr:
        return self._scratch[self._offset(iteration, at)]


def _extents(axes: Sequence[Axis]) -> list[int]:
    return [known(axis.extent) for axis in axes]
