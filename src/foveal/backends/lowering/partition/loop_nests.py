"""Pipelines: the loop nests of a kernel that computes several stages of an image chain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from foveal.backends.lowering.stages import at_pixel
from foveal.ir.expr import Axis, Expr, Extent, Load
from foveal.ir.index import as_index
from foveal.ir.tensor import Stage
from foveal.ir.traverse import find, substitute


@dataclass(eq=False)
class LoopNest:
    """Stages of one shape that are computed in the same loops, like Halide's `compute_with`."""

    axes: tuple[Axis, ...]
    elements: dict[Stage, Expr] = field(default_factory=dict)
    """The value of each stage at `position`, with its inlined producers."""
    outer: tuple[Expr, ...] = ()
    """Where these axes lie within the stages, if those have more, such as a batch."""

    @property
    def position(self) -> tuple[Expr, ...]:
        return tuple(map(as_index, self.axes))

    @property
    def shape(self) -> tuple[Extent, ...]:
        return tuple(axis.extent for axis in self.axes)

    def loads(self) -> list[Load]:
        return find(Load, *self.elements.values())

    def add(self, stage: Stage) -> None:
        self.elements[stage] = element_at(stage, at_pixel(stage, self.position))


@dataclass(eq=False)
class Pipeline:
    """The loop nests of one kernel of an image chain.

    For a gradient of a blur, the gradient is a root, and the blur is a local stage: the CPU holds
    it in a line buffer, and the GPU in a tile of local memory.
    """

    roots: list[LoopNest] = field(default_factory=list)
    """The nests that store whole results. They share their first two axes."""
    local_nests: list[LoopNest] = field(default_factory=list)
    """The nests of local stages, like Halide's `compute_at`. Readers precede what they read."""

    @property
    def loop_nests(self) -> list[LoopNest]:
        """All its loop nests, the roots first."""
        return self.roots + self.local_nests

    def drop_unread(self) -> None:
        """Removes the local stages that no root needs."""
        read = {access.tensor for root in self.roots for access in root.loads()}
        for each in self.local_nests:
            each.elements = {
                stage: value for stage, value in each.elements.items() if stage in read
            }
            read.update(access.tensor for access in each.loads())
        self.local_nests = [each for each in self.local_nests if each.elements]


Reads: TypeAlias = Mapping[LoopNest, Sequence[Load]]
"""The loads of one stage, by the loop nest that makes them."""


def element_at(stage: Stage, position: Sequence[Expr]) -> Expr:
    """A stage's body at a position."""
    return substitute(stage.body, dict(zip(stage.axes, position, strict=True)))
