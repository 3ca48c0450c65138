"""Where each tensor that a segment's kernels name is kept."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias

from foveal.backends.lowering.schedule import ALWAYS, KernelSchedule, OwnLaunch
from foveal.backends.lowering.stages import is_constant
from foveal.backends.protocol import Segment
from foveal.graph.graph import Value
from foveal.graph.group import Group
from foveal.graph.memory import Arena, plan_arena
from foveal.ir.arithmetic import maximum, select
from foveal.ir.expr import Expr, Extent, Var
from foveal.ir.index import as_extent, as_index
from foveal.ir.tensor import Blank, Tensor, table
from foveal.ir.traverse import substitute

Home: TypeAlias = Value | tuple[Group, Tensor]
"""What holds a tensor: a value of the graph, or else memory that only its group knows of."""


@dataclass(frozen=True)
class Bound(Generic[OwnLaunch]):
    """A launch, with the homes of its arguments. Its numbers are formulas of the dimensions."""

    launch: OwnLaunch
    group: Group
    homes: Sequence[Home]
    result: Tensor
    """One of those that it stores."""
    condition: Expr
    """Whether a call needs it."""
    own: Mapping[Var, int]
    """The values of the back end's own variables."""

    def formula(self, extent: Extent) -> Extent:
        return self.group.formula(
            substitute(extent, self.own) if isinstance(extent, Expr) else extent
        )

    def bytes_of(self, tensor: Tensor) -> Extent:
        """The formulas of a group's scratch memory hold only where it has work."""
        size = self.formula(tensor.size) * tensor.dtype.size
        return as_extent(maximum(size, 0)) if isinstance(size, Expr) else size

    def unless_empty(self, count: Extent) -> Extent:
        """A number of tasks, or zero in a call that has no need of it, or nothing to store."""
        has_work = self._has_elements(self.result)
        has_work &= functools.reduce(Expr.__or__, map(self._has_elements, self.group.outputs))
        needed = self.formula(select(self.condition, as_index(count), 0))
        return as_extent(select(has_work, as_index(needed), 0))

    def _has_elements(self, tensor: Tensor) -> Expr:
        tests = (as_index(self.formula(extent)) > 0 for extent in tensor.shape)
        return functools.reduce(Expr.__and__, tests, ALWAYS)


@dataclass(frozen=True)
class Storage(Generic[OwnLaunch]):
    """A home is an input or output of the segment, a constant, or a block of the arena."""

    launches: Sequence[Bound[OwnLaunch]]
    constants: Mapping[Home, Tensor]
    """Tables, and stages that read only those."""
    arena: Arena[Home]
    sizes: Mapping[Home, Extent]
    """The bytes of each block of the arena."""


def plan_storage(
    segment: Segment[KernelSchedule[OwnLaunch]], alignment: int, extents: Mapping[Var, int]
) -> Storage[OwnLaunch]:
    """`extents` are the back end's own, beside those of each group."""
    launches: list[Bound[OwnLaunch]] = []
    constants: dict[Home, Tensor] = {}
    sizes: dict[Home, Extent] = {}
    outside = {*segment.inputs, *segment.outputs}
    for group, schedule in segment.steps:
        values = group.values
        steps = zip(schedule.launches, schedule.results, schedule.conditions, strict=True)
        for launch, result, condition in steps:
            homes = [values.get(tensor, (group, tensor)) for tensor in launch.arguments]
            launches.append(bound := Bound(launch, group, homes, result, condition, extents))
            for tensor, home in zip(launch.arguments, homes, strict=True):
                if isinstance(tensor, Blank) or (
                    not isinstance(home, Value) and is_constant(tensor)
                ):
                    constants[home] = group.weights.filled_in(tensor)
                elif isinstance(home, Value) and home.is_constant:
                    constants[home] = table(home.data)
                elif home not in outside and home not in sizes:
                    sizes[home] = bound.bytes_of(tensor)
    arena = plan_arena(sizes, [bound.homes for bound in launches], alignment)
    return Storage(launches, constants, arena, sizes)
