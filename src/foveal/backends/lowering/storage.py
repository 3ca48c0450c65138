"""Where each tensor that a segment's kernels name is kept."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias

from foveal.backends.lowering.schedule import KernelSchedule, OwnLaunch
from foveal.backends.lowering.stages import is_constant
from foveal.backends.protocol import Segment
from foveal.graph.graph import Value
from foveal.graph.group import Group
from foveal.graph.memory import Arena, plan_arena
from foveal.ir.expr import Extent, Var
from foveal.ir.tensor import Blank, Tensor, table
from foveal.ir.traverse import resolve

Home: TypeAlias = Value | tuple[Group, Tensor]
"""What holds a tensor: a value of the graph, or else memory that only its group knows of."""


@dataclass(frozen=True)
class Bound(Generic[OwnLaunch]):
    """A launch, with the homes of its arguments and the values of its run-time extents."""

    launch: OwnLaunch
    group: Group
    homes: Sequence[Home]
    extents: Mapping[Var, int]

    def resolve(self, extent: Extent) -> int:
        return resolve(extent, self.extents)


@dataclass(frozen=True)
class Storage(Generic[OwnLaunch]):
    """A home is an input or output of the segment, a constant, or a block of the arena."""

    launches: Sequence[Bound[OwnLaunch]]
    constants: Mapping[Home, Tensor]
    """Tables, and stages that read only those."""
    arena: Arena[Home]
    sizes: Mapping[Home, int]
    """The bytes of each block of the arena."""


def plan_storage(
    segment: Segment[KernelSchedule[OwnLaunch]], alignment: int, extents: Mapping[Var, int]
) -> Storage[OwnLaunch]:
    """`extents` are the back end's own, beside those of each group."""
    launches: list[Bound[OwnLaunch]] = []
    constants: dict[Home, Tensor] = {}
    sizes: dict[Home, int] = {}
    outside = {*segment.inputs, *segment.outputs}
    for group, schedule in segment.steps:
        values = group.values
        for launch in schedule.launches:
            homes = [values.get(tensor, (group, tensor)) for tensor in launch.arguments]
            launches.append(bound := Bound(launch, group, homes, {**group.extents, **extents}))
            for tensor, home in zip(launch.arguments, homes, strict=True):
                if isinstance(tensor, Blank) or (
                    not isinstance(home, Value) and is_constant(tensor)
                ):
                    constants[home] = group.weights.filled_in(tensor)
                elif not isinstance(home, Value):
                    sizes[home] = math.prod(map(bound.resolve, tensor.shape)) * tensor.dtype.size
                elif home.is_constant:
                    constants[home] = table(home.data)
                elif home not in outside:
                    sizes[home] = home.type.nbytes
    arena = plan_arena(sizes, [bound.homes for bound in launches], alignment)
    return Storage(launches, constants, arena, sizes)
